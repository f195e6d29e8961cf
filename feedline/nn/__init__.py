"""What models share: layers, heads, and the hooks of a model's file."""
