"""Many runs at once: running, searching and ranking them."""
