"""From prepared samples to batches on the device."""
