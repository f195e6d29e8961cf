"""Every listing, read and change stamp of the user's data, and writing whole files."""
