"""What follows the last epoch."""
