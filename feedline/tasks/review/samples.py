"""Finds the samples that went worst again, as their user knows them."""

import copy
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from feedline.addresses import shown
from feedline.data.fields.image.codec import ImageCodec
from feedline.data.fields.text.field import text_fields
from feedline.data.fields.text.words import excerpt
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.tasks.review import Sample, pictures
from feedline.tasks.review.cells import cells_of
from feedline.tasks.scoring.evaluator import Evaluation

MOST_SAMPLES = 16
_LONGEST_TEXT = 600


@dataclass(frozen=True)
class FoundSample:
    #: Its row in the evaluation.
    row: int
    name: str
    #: One with no title or, of several images, each that it has under its name.
    pictures: dict[str, Image.Image]
    #: The height and width of the original, if the target is spatial.
    original_size: list[int] | None
    cells: dict[str, str]
    texts: dict[str, str]

    @property
    def picture(self) -> Image.Image | None:
        return next(iter(self.pictures.values()), None)

    def shown(self, facts: dict[str, str]) -> Sample:
        return Sample(self.name, facts, self.pictures, self.cells, self.texts)


def worst_samples(
    data: Data, evaluation: Evaluation, badness: Tensor, most: int = MOST_SAMPLES
) -> list[FoundSample]:
    """Those with the most `badness` above 0, the worst first."""
    # A collate_fn may reorder a batch, and then an id does not name its sample.
    if data.config.loader.collate_fn:
        return []
    badness = badness.nan_to_num()
    ranked = badness.argsort(descending=True, stable=True)[:most].tolist()
    rows = [row for row in ranked if badness[row] > 0]
    if not rows:
        return []
    samples = samples_at(data, evaluation.ids[rows].numpy().astype(np.int64))
    return [replace(sample, row=rows[sample.row]) for sample in samples]


def samples_at(data: Data, ids: np.ndarray) -> list[FoundSample]:
    """Each one's `row` is its place among the ids."""
    texts_at = texts_of(data, np.unique(ids))
    pictures_of, size_of = _pictures_and_sizes(data, np.unique(ids))
    target_rows = data.splits.view.target_rows(ids)
    cells_at = cells_of(data, np.unique(target_rows))
    return [
        FoundSample(
            row,
            name_of(data, position),
            pictures_of.get(position, {}),
            size_of.get(position),
            cells_at.get(target_row, {}),
            texts_at.get(position, {}),
        )
        for row, (position, target_row) in enumerate(
            zip(ids.tolist(), target_rows.tolist(), strict=True)
        )
    ]


def texts_of(
    data: Data, positions: np.ndarray, most: int = _LONGEST_TEXT
) -> dict[int, dict[str, str]]:
    """For each of these ascending positions, its texts by their names, cut to `most` characters."""
    fields = text_fields(data.inputs)
    texts: dict[int, dict[str, str]] = {}
    for rows in data.access.rows(positions, MOST_SAMPLES) if fields and len(positions) else []:
        for field in fields:
            for position, text in zip(rows.ids.tolist(), field.texts(rows), strict=True):
                texts.setdefault(position, {})[field.name] = excerpt(text, most)
    return texts


def name_of(data: Data, position: int) -> str:
    """As val_predictions.csv has it, but without the folder of the data."""
    key = data.keys(np.array([position]))[0][0]
    if not data.source.train.has_file_names:
        return f"id {key}"
    file, root = Path(key), Path(shown(data.source.opened.config.path or ""))
    for folder in (root, root.parent):
        if folder.name and file != folder and file.is_relative_to(folder):
            return file.relative_to(folder).as_posix()
    return key


def _pictures_and_sizes(
    data: Data, positions: np.ndarray
) -> tuple[dict[int, dict[str, Image.Image]], dict[int, list[int]]]:
    pictures_of: dict[int, dict[str, Image.Image]] = defaultdict(dict)
    size_of: dict[int, list[int]] = {}
    for batch in data.look_at(positions) if data.can_draw else []:
        drawn, ids = data.draw_each(batch.inputs), batch.ids.tolist()
        for place, images in drawn.items():
            title = data.inputs[place].spec.name if len(drawn) > 1 else ""
            for index, (position, image) in enumerate(zip(ids, images, strict=False)):
                # An image that a sample lacks is all zeros.
                if data.spec.is_mixed and not batch.inputs[place][index].any():
                    continue
                original = _original(data, place, position)
                pictures_of[position][title] = original or pictures.as_picture(image)
        if batch.sizes is not None:
            size_of |= dict(zip(ids, batch.sizes.tolist(), strict=True))
    return pictures_of, size_of


def _original(data: Data, place: int, position: int) -> Image.Image | None:
    """The whole image from its source, since training may have kept only a few of its pixels."""
    source, codec = data.source, data.access.scan.reader.codecs[place]
    # The user's code may give another image on each call, and a stream cannot be asked for one.
    if not isinstance(codec, ImageCodec) or not source.is_indexed or source.runs_user_code:
        return None
    sharper = copy.copy(codec)
    sharper.decoder = replace(codec.decoder, cover=(pictures.SHARP_SIDE, pictures.SHARP_SIDE))
    # The file may be gone by now, while the store still has its pixels.
    with suppress(FeedlineError, OSError):
        rows = source.read(np.array([position]))
        if not rows.damaged and not (rows := sharper.decode(rows, source.locate)).damaged:
            (pixels,) = data.inputs[place].viewable(rows)
            return Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    return None
