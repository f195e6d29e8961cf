"""Sources that several formats build on."""
