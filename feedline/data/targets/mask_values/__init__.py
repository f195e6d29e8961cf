"""What the pixels of masks hold, and which classes that makes."""
