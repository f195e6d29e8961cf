"""What the families of pretrained models have in common."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError


def import_extra(name: str) -> Any:
    if not find_spec(name):
        raise FeedlineError(f"model={name} needs an extra: pip install -e '.[{name}]'")
    return importlib.import_module(name)


def check_images(spec: DataSpec, family: str) -> None:
    if len(spec.inputs) > 1 or len(spec.shape) != 3:
        raise FeedlineError(
            f"model={family} takes one image, but the data has the shape {spec.shape}."
        )


@contextmanager
def fetching(name: str, remedy: str = "") -> Iterator[None]:
    """A failure ends the run: random weights would train, and hide it."""
    try:
        yield
    except Exception as error:  # Each library, and each HTTP client, has errors of its own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise FeedlineError(
            f"The pretrained model {name} cannot be fetched: {cause}\n"
            f"Check model.name and the network{remedy}. Code from a hub is never run."
        ) from None
