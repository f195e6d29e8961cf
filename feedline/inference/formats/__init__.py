"""Which format reads the new data that a trained run is given."""
