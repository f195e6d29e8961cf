"""The report as one HTML page that needs no other file."""

import base64
import io
from importlib.resources import files

import jinja2
import numpy as np
from PIL import Image

from feedline.audit.report import Report, first_image
from feedline.data.fields.base import ModelInput
from feedline.data.fields.image.decoding import with_channels
from feedline.data.loading.data import Data

_GROUPS_SHOWN, _CLASSES_SHOWN, _IMAGES_OF_EACH = 24, 30, 6
_THUMBNAIL_SIZE = (112, 112)


def render(report: Report, title: str, data: Data | None) -> str:
    examples: dict[str, list[int]] = {}
    thumbnails: dict[int, str] = {}
    if data and (image := first_image(data)):
        examples = _examples_of_classes(data)
        shown = {position for positions in examples.values() for position in positions}
        thumbnails = _thumbnails(data, image, shown | _shown_duplicates(report))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = "{:,}".format
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        report,
        title=title,
        examples=examples,
        thumbnails=thumbnails,
        most=_GROUPS_SHOWN,
        each=_IMAGES_OF_EACH,
    )


def _examples_of_classes(data: Data) -> dict[str, list[int]]:
    if not (data.target and data.target.has_one_class):
        return {}
    positions = data.splits.positions["train"]
    labels = data.target.encode(data.splits.index.targets[positions])
    return {
        name: positions[labels == label][:_IMAGES_OF_EACH].tolist()
        for label, name in enumerate(data.classes[:_CLASSES_SHOWN])
    }


def _shown_duplicates(report: Report) -> set[int]:
    return {
        sample["id"]
        for duplicates in report["duplicates"].values()
        for group in duplicates["groups"][:_GROUPS_SHOWN]
        for sample in group["samples"][:_IMAGES_OF_EACH]
    }


def _thumbnails(data: Data, model_input: ModelInput, positions: set[int]) -> dict[int, str]:
    """Each as a JPEG in base64."""
    thumbnails = {}
    for rows in data.access.rows(np.array(sorted(positions), np.int64), 16):
        for position, pixels in zip(rows.ids.tolist(), model_input.viewable(rows), strict=True):
            image = Image.fromarray(with_channels(np.ascontiguousarray(pixels), 3))
            image.thumbnail(_THUMBNAIL_SIZE)
            jpeg = io.BytesIO()
            image.save(jpeg, "JPEG", quality=90)
            thumbnails[position] = base64.b64encode(jpeg.getvalue()).decode()
    return thumbnails
