"""Points in an image, as a row of x and y for each."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from feedline.config.schema import Config, DatasetConfig
from feedline.data.columns.rows import Column, Rows
from feedline.data.fields.base import EXAMPLE_SIDE
from feedline.data.fields.image.augmentation.placement import Placement
from feedline.data.source import Field
from feedline.data.targets.base import AS_ASKED, TargetCodec
from feedline.data.targets.label_forms import LabelForm
from feedline.data.targets.points.names import are_point_names, mirrored_pairs
from feedline.data.targets.stored import TARGET, StoredTargets, holds_numbers
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)
#: Many data sets write this x and y for a point that cannot be seen.
_HIDDEN = -1


@dataclass(frozen=True, kw_only=True)
class PointTarget(TargetCodec):
    label_form = LabelForm.NUMBER_ROW
    usual_format = "mapfile"
    is_spatial = True
    outputs_per = "point"

    #: The points that change places when the image is mirrored, such as the two eyes.
    flip_pairs: list[list[int]] = field(default_factory=list)
    #: Whether a point that is blank, or at -1, -1, becomes NaN.
    hides_points: bool = True

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        points = Field("points", "numbers", "target", ("x0", "y0", "x1", "y1"))
        return {points: random.uniform(0, EXAMPLE_SIDE - 1, (count, 4))}

    @classmethod
    def is_declared_by(cls, target: Field, has_image: bool) -> bool:
        return has_image and holds_numbers(target) and are_point_names(target.names)

    @classmethod
    def settled_before_scan(cls, target: Field, config: DatasetConfig) -> DatasetConfig:
        if config.flip_pairs == "auto" and (pairs := mirrored_pairs(target.names)):
            return replace(config, flip_pairs=pairs)
        return config

    @classmethod
    def default_augment(cls, config: DatasetConfig) -> dict[str, Any]:
        """A point that is cropped away cannot be found, and a flip must know what to swap."""
        return {"shift": 0.06, "flip": config.flip_pairs not in ("auto", [])}

    @classmethod
    def with_gaps_filled(cls, stored: np.ndarray, config: DatasetConfig) -> np.ndarray:
        """Only a sample without any point has no target."""
        if config.reads_as_version_1 or stored.ndim != 2 or stored.shape[1] % 2:
            return stored
        points = stored.reshape(len(stored), stored.shape[1] // 2, 2)
        is_hidden = _are_hidden(points)
        if not is_hidden.any():
            return stored
        filled = np.where(is_hidden[..., None], _HIDDEN, points)
        filled[is_hidden.all(axis=1)] = np.nan
        return filled.reshape(stored.shape)

    @classmethod
    def class_names(cls, stored: StoredTargets) -> list[str]:
        return []  # A flip swaps the points that are named left and right.

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        name = stored.field.name
        if not stored.are_rows:
            raise FeedlineError(
                f"dataset.task=keypoints needs x and y for each point, but {name} is one value. "
                "dataset=mapfile reads a CSV of an image's name and its coordinates."
            )
        columns = stored.column_names
        if len(columns) % 2:
            raise FeedlineError(
                f"Each point needs an x and a y, but there are {len(columns)} coordinates: "
                f"{listing(columns, 6)}. dataset.drop leaves a column out."
            )
        return cls(
            name=name,
            reason="they are named as x, y pairs" if reason else AS_ASKED,
            columns=columns,
            flip_pairs=[] if config.flip_pairs == "auto" else config.flip_pairs,
            hides_points=not config.reads_as_version_1,
        )

    def settled(self, config: Config) -> Config:
        points = len(self.columns) // 2
        augment = config.augment
        may_flip = augment.flip is True or augment.vertical_flip or augment.transform is not None
        if config.dataset.flip_pairs == "auto" and may_flip and points > 1:
            flip = "A flip" if augment.transform is None else "Any flip in augment.transform"
            log.warning(
                f"{flip} mirrors the points, but swaps none: a left eye would stay the left eye. "
                "Name the pairs, as in 'dataset.flip_pairs=[[0,1]]', or say [] if there are none."
            )
        paired = [point for pair in self.flip_pairs for point in pair]
        if len(set(paired)) < len(paired) or max(paired, default=0) >= points:
            raise FeedlineError(
                f"dataset.flip_pairs must name each point at most once, from 0 to {points - 1}."
            )
        return config

    def assemble(self, rows: Rows, placement: Placement | None) -> np.ndarray:
        """N x points x 2, in the batch's pixels. A hidden point is NaN."""
        assert placement
        originals = self.encode(rows.columns[TARGET]).reshape(len(rows), -1, 2)
        if self.hides_points:
            originals[_are_hidden(originals)] = np.nan
        points, is_mirrored = placement.place_points(originals)
        points[placement.are_lost(points)] = np.nan
        mirrored_order = np.arange(points.shape[1])
        for pair in self.flip_pairs:
            mirrored_order[pair] = pair[::-1]
        points[is_mirrored] = points[is_mirrored][:, mirrored_order]
        return points.astype(np.float32)


def _are_hidden(points: np.ndarray) -> np.ndarray:
    return np.isnan(points).any(axis=-1) | (points == _HIDDEN).all(axis=-1)
