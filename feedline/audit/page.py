"""The report as one HTML page that needs no other file."""

import base64
import io
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from feedline.data.fields.image.decoding import with_channels
from feedline.data.loading.data import Data

_GROUPS_SHOWN, _CLASSES_SHOWN, _EACH = 24, 30, 6


def render(report: dict[str, Any], title: str, data: Data | None) -> str:
    examples: dict[str, list[int]] = {}
    thumbnails: dict[int, str] = {}
    if data and data.supply.source.layout.images:
        train = data.sides.positions["train"]
        if data.spec.task == "classification" and data.sides.target:
            labels = data.sides.target.encode(data.supply.survey.targets[train])
            examples = {
                name: train[labels == at][:_EACH].tolist()
                for at, name in enumerate(data.classes[:_CLASSES_SHOWN])
            }
        groups = [
            group
            for kind in report["duplicates"].values()
            for group in kind["groups"][:_GROUPS_SHOWN]
        ]
        wanted = [sample["id"] for group in groups for sample in group["samples"][:_EACH]]
        thumbnails = _thumbnails(
            data, np.unique([*wanted, *(at for ids in examples.values() for at in ids)]).astype(int)
        )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = "{:,}".format
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        report,
        title=title,
        examples=examples,
        thumbnails=thumbnails,
        most=_GROUPS_SHOWN,
        each=_EACH,
    )


def _thumbnails(data: Data, positions: np.ndarray) -> dict[int, str]:
    source, found = data.supply.source, {}
    for span in data.supply.survey.bounds(source).values():
        for rows in data.supply.rows(
            positions[(positions >= span.start) & (positions < span.stop)], 16
        ):
            for position, pixels in zip(
                rows.ids.tolist(), rows.columns[source.layout.images[0]], strict=True
            ):
                image = Image.fromarray(with_channels(np.ascontiguousarray(pixels), 3))
                image.thumbnail((112, 112))
                image.save(file := io.BytesIO(), "JPEG", quality=90)
                found[position] = base64.b64encode(file.getvalue()).decode()
    return found
