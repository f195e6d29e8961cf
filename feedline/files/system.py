"""The one way to the user's data, wherever it lies."""

from feedline.files.places.local import *  # noqa: F403
