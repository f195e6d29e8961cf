"""Boxes in an image as a target."""
