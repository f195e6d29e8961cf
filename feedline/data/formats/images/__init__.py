"""Image files and class folders."""
