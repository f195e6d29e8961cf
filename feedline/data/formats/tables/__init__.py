"""Tables as people save them: dialects, column types, numbers and dates."""
