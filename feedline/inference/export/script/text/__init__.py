"""The parts for texts: where they come from, and the indices that they become."""
