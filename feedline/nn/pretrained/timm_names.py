"""The names of timm's models."""

import re

from feedline.errors import FeedlineError, suggestion
from feedline.nn.pretrained.checks import import_extra


def registry_name(name: str, key: str) -> str:
    """The model's name in timm's registry, so that a saved run needs no hub to be built again."""
    timm = import_extra("timm")
    bare_name = re.sub(r"^(hf[-_]hub:)?timm/", "", name)
    known_names = [*timm.list_models(), *timm.list_pretrained()]
    if bare_name not in known_names:
        raise FeedlineError(
            f"{key}={name} is no model of timm.{suggestion(bare_name, known_names)}"
        )
    return bare_name
