"""What the families of pretrained models are built from."""
