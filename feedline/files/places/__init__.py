"""The places where files lie. `files/system.py` chooses among them by the path."""
