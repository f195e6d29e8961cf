"""The user's own Python objects as sources."""
