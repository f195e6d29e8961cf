"""Graphs as an input: whole ones, or the neighbourhoods of nodes."""
