"""Lists whose further columns are inputs, and tables whose images are found as a list's are."""
