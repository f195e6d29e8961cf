# For forecasts: simple forecasts of trend and season, mixed and corrected by a small network.
width: 256
dropout: 0.1
