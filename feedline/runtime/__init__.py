"""The machine and the process: cores, devices, ranks, workers, signals, randomness, terminal."""
