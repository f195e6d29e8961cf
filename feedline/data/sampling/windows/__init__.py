"""Samples that are windows over time: their order, their calendar, their split and their rows."""
