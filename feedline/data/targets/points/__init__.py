"""Points in an image as a target."""
