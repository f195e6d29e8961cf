"""One image's boxes, mask or points, on their way through a transform of torchvision's v2.

torchvision is slow to import, so that waits until there is a transform.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np
import torch

from feedline.data.fields.image.values.resizing import resize
from feedline.data.fields.image.values.transforms import Target, Transform
from feedline.errors import FeedlineError

Size = tuple[int, int]

#: Made-up marks lie in a grid with this many cells along each side.
GRID = 8
_CELL_CENTRES = (np.indices((GRID, GRID))[::-1].reshape(2, -1).T + 0.5) / GRID
#: A mask's last layer has this value throughout, and no one fills with it.
_INSIDE = 173
#: These go along with the points. If their order turns round, the image is mirrored.
_TRIANGLE = np.array([[0.3, 0.3], [0.7, 0.3], [0.3, 0.7]])


class Marks(ABC):
    #: Its key in the target.
    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def on_grid(cls, size: Size) -> Self:
        """Made-up marks that show where each cell of the grid is."""

    @abstractmethod
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """For made-up marks: some x and y as shares of the image, and the cell that each is in."""

    @abstractmethod
    def as_target(self, size: Size) -> Target:
        """What a transform is given beside an image of this size."""

    @abstractmethod
    def moved(self, target: Target, size: Size) -> Self:
        """From what the transform gave back. A ValueError says what is wrong with that."""


@dataclass(frozen=True)
class Boxes(Marks):
    name = "boxes"

    #: Boxes x 4 corners, as shares of the image.
    shares: np.ndarray
    #: They go through the transform as the labels, and so tell which boxes it has kept.
    numbers: np.ndarray

    @classmethod
    def on_grid(cls, size: Size) -> Self:
        small = np.hstack([_CELL_CENTRES - 0.25 / GRID, _CELL_CENTRES + 0.25 / GRID])
        # Without a large box, RandomIoUCrop would search long, and seldom crop.
        return cls(np.vstack([small, [0, 0, 1, 1]]), np.arange(len(small) + 1))

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = self.shares[:, :2], self.shares[:, 2:]
        is_small = (self.numbers < GRID**2) & (ends > starts).all(axis=1)
        return (starts + ends)[is_small] / 2, self.numbers[is_small]

    def as_target(self, size: Size) -> Target:
        from torchvision.tv_tensors import BoundingBoxes

        corners = torch.tensor(self.shares * (size[::-1] * 2), dtype=torch.float32)
        boxes = BoundingBoxes(corners, format="XYXY", canvas_size=size)
        return {self.name: boxes, "labels": torch.tensor(self.numbers)}

    def moved(self, target: Target, size: Size) -> Self:
        from torchvision.transforms.v2.functional import convert_bounding_box_format
        from torchvision.tv_tensors import BoundingBoxes

        boxes, numbers = target[self.name], np.asarray(target["labels"], np.int64)
        if isinstance(boxes, BoundingBoxes):
            boxes = convert_bounding_box_format(boxes, new_format="XYXY")
        are_known = len(set(numbers) & set(self.numbers)) == len(numbers)
        if tuple(boxes.shape) != (len(numbers), 4) or not are_known:
            raise ValueError(
                "its boxes and labels no longer match. The labels number the boxes, so it may "
                "only drop both together, as SanitizeBoundingBoxes() does"
            )
        shares = np.asarray(boxes, np.float64) / (size[::-1] * 2)
        # A box that is inverted has no area.
        shares[:, 2:] = np.maximum(shares[:, :2], shares[:, 2:])
        return type(self)(shares, numbers)


@dataclass(frozen=True)
class Masks(Marks):
    name = "masks"

    #: H x W x C.
    values: np.ndarray
    #: H x W. It is False where a transform has filled, with whatever value.
    is_inside: np.ndarray

    @classmethod
    def whole(cls, mask: np.ndarray, size: Size) -> Self:
        """Stretched to the size, as `dataset.transform` may have stretched its image."""
        values = np.empty((*size, mask.shape[2]), mask.dtype)
        resize(mask, values, exact=True)
        return cls(values, np.ones(size, bool))

    @classmethod
    def on_grid(cls, size: Size) -> Self:
        rows, columns = (((np.arange(side) + 0.5) * GRID / side).astype(np.uint8) for side in size)
        return cls.whole((rows[:, None] * GRID + columns)[..., None], size)

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        size = self.is_inside.shape
        # So many pixels are enough, and an odd step keeps out of time with the grid.
        step = self.is_inside.size // 10_000 | 1
        rows, columns = np.unravel_index(np.flatnonzero(self.is_inside)[::step], size)
        return (np.column_stack([columns, rows]) + 0.5) / size[::-1], self.values[rows, columns, 0]

    def as_target(self, size: Size) -> Target:
        from torchvision.tv_tensors import Mask

        layers = np.stack([*self.values.transpose(2, 0, 1), self.is_inside * np.uint8(_INSIDE)])
        # torch can do little with 16 bits that have no sign.
        return {self.name: Mask(layers.astype(np.int32) if layers.dtype == np.uint16 else layers)}

    def moved(self, target: Target, size: Size) -> Self:
        layers = np.asarray(target[self.name])
        if layers.shape != (self.values.shape[2] + 1, *size):
            raise ValueError(f"the image has the size {size}, and the mask has {layers.shape}")
        is_inside = layers[-1] == _INSIDE
        values = (layers[:-1] * is_inside).transpose(1, 2, 0)
        return type(self)(np.ascontiguousarray(values, self.values.dtype), is_inside)


@dataclass(frozen=True)
class Points(Marks):
    name = "keypoints"

    #: Points x 2, as shares of the image. A hidden point is NaN.
    shares: np.ndarray
    is_mirrored: bool = False

    @classmethod
    def on_grid(cls, size: Size) -> Self:
        return cls(_CELL_CENTRES)

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        return self.shares, np.arange(len(self.shares))

    def as_target(self, size: Size) -> Target:
        from torchvision.tv_tensors import KeyPoints

        shares = np.vstack([np.nan_to_num(self.shares, nan=0.5), _TRIANGLE])
        points = torch.tensor(shares * size[::-1] - 0.5, dtype=torch.float32)
        return {self.name: KeyPoints(points, canvas_size=size)}

    def moved(self, target: Target, size: Size) -> Self:
        shares = (np.asarray(target[self.name], np.float64) + 0.5) / size[::-1]
        own, triangle = shares[: -len(_TRIANGLE)], shares[-len(_TRIANGLE) :]
        turn = np.linalg.det(triangle[1:] - triangle[0]) if own.shape == self.shares.shape else 0
        if not turn:
            raise ValueError(
                "it drops or clamps points. Leave out SanitizeKeyPoints and ClampKeyPoints: a "
                "point that leaves the image is hidden anyway"
            )
        own[np.isnan(self.shares)] = np.nan
        return type(self)(own, bool(turn < 0))


SomeMarks = TypeVar("SomeMarks", bound=Marks)


def followed(
    transform: Transform, image: np.ndarray, marks: SomeMarks
) -> tuple[np.ndarray, SomeMarks]:
    """The image and its marks, after one call of the transform."""
    pixels, target = transform.with_target(image, marks.as_target(image.shape[:2]))
    try:
        return pixels, marks.moved(target, pixels.shape[:2])
    except KeyError as error:
        raise FeedlineError(f"{transform.key} must give the target back with {error}.") from None
    except ValueError as error:
        raise FeedlineError(f"The {marks.name} cannot follow {transform.key}: {error}.") from None
