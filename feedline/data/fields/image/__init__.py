"""Decoding, fitting and augmenting images."""
