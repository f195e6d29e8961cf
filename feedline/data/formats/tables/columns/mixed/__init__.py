"""A table whose samples have text or images: which columns those are, and which are inputs."""
