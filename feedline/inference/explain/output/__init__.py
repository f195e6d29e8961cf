"""What an explanation writes: its folder, its tables and its page."""
