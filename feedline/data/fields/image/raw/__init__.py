"""An image as its file or array holds it: at its own depth, and with all of its bands."""
