"""Lists of images as JSON, as JSON lines, or as a manifest."""
