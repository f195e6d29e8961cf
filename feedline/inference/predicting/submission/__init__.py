"""`like=`: predictions in the shape of a sample submission."""
