"""The samples that the page shows: each with its name, its texts, and its mask or its points."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import torch
from PIL import Image, ImageOps

from feedline.audit.samples import have_image, label_of
from feedline.data.fields.image.decoding import with_channels
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.reporting.pages.rendering import in_base64
from feedline.tasks.base import Task
from feedline.tasks.registry import make_task
from feedline.tasks.review.pictures import PALETTE
from feedline.tasks.review.samples import texts_of

_SIZE = (192, 192)
_LONGEST_TEXT = 300


@dataclass(frozen=True)
class Picture:
    #: Its file's name, or else its position.
    name: str
    place: str
    #: None where the picture shows the target itself.
    label: str | None
    #: Each image that it has, in base64, and each of its texts, by the input's name.
    jpegs: dict[str, str]
    texts: dict[str, str]


def pictures_of(data: Data, positions: Collection[int]) -> dict[int, Picture]:
    ordered = np.array(sorted(positions), np.int64)
    task = _task_that_draws(data)
    images = _with_targets(data, task, ordered) if task else _plain(data, ordered)
    texts = texts_of(data, ordered, _LONGEST_TEXT)
    is_spatial = data.target is not None and data.target.is_spatial
    pictures = {}
    for position, by_name in zip(ordered.tolist(), images, strict=True):
        place = data.source.locate(position)
        name = PurePath(place).name if data.source.train.has_file_names else f"sample {position}"
        label = None if is_spatial else label_of(data, position)
        jpegs = {title: _as_jpeg(image) for title, image in by_name.items()}
        pictures[position] = Picture(name, place, label, jpegs, texts.get(position, {}))
    return pictures


def mask_colors(data: Data) -> dict[str, str]:
    """The tint of each class, where the pictures show masks."""
    if data.spec.outputs_per != "pixel" or _task_that_draws(data) is None:
        return {}
    colors = (
        f"#{PALETTE[label % len(PALETTE)].tobytes().hex()}" for label in range(data.spec.outputs)
    )
    return dict(zip(data.classes, colors, strict=False))


def _task_that_draws(data: Data) -> Task | None:
    """For a target that lies in the image. It is made without the user's loss and metrics."""
    if not (data.target and data.target.is_spatial and data.can_draw):
        return None
    if data.config.loader.collate_fn:
        return None
    trainer = replace(data.config.trainer, loss=None, metrics=[], monitor=None, threshold=None)
    try:
        return make_task(data.spec, data.target_scale, trainer, torch.device("cpu"))
    except FeedlineError:
        return None  # The report says what is wrong with the target.


def _plain(data: Data, positions: np.ndarray) -> Iterator[dict[str, Image.Image]]:
    images = [model_input for model_input in data.inputs if model_input.has_pixels]
    for rows in data.access.rows(positions, 16):
        columns = [
            (image.spec.name, image.viewable(rows), have_image(image, rows)) for image in images
        ]
        for row in range(len(rows)):
            yield {
                name: Image.fromarray(with_channels(np.ascontiguousarray(column[row]), 3))
                for name, column, is_present in columns
                if is_present[row]
            }


def _with_targets(
    data: Data, task: Task, positions: np.ndarray
) -> Iterator[dict[str, Image.Image]]:
    """As the model is given them. They come one by one, since they may differ in size."""
    for position in positions[:, None]:
        (batch,) = data.look_at(position)
        sheet = task.draw_batch(data.draw(batch.inputs), batch.targets).convert("RGB")
        # The task draws on a white sheet.
        yield {"": sheet.crop(ImageOps.invert(sheet).getbbox())}


def _as_jpeg(image: Image.Image) -> str:
    image.thumbnail(_SIZE)
    return in_base64(image, "jpeg", quality=85, subsampling=0)
