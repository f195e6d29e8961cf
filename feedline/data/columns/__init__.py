"""Samples as columns, and the arithmetic on them."""
