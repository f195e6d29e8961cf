"""From a command line to typed, checked settings. Nothing here imports torch."""
