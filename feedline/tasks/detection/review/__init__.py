"""What the report and `feedline check` show of boxes."""
