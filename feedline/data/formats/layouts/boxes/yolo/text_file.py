"""One image's text file, with a line for each box."""

import math
import re
from dataclasses import dataclass

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.layouts.boxes.label_files import marked_encoding, read_bytes
from feedline.data.formats.layouts.boxes.yolo.description import Classes
from feedline.data.targets.boxes.annotation import Annotation
from feedline.errors import DamagedSample, counted, printable

#: A box may reach beyond the image, but a larger number is no share of it.
_LARGEST_SHARE = 2
_LARGEST_CLASS = 2**24
_DECIMAL_COMMAS = re.compile(r"\d+(,0+)?(\s+-?\d+(,\d+)?){4,}")


@dataclass(frozen=True)
class TextParser:
    config: DatasetConfig
    classes: Classes
    #: How many numbers follow each box, for its keypoints.
    keypoint_numbers: int = 0

    def __call__(self, path: str) -> Annotation:
        content = read_bytes(path, self.config)
        text = content.decode(marked_encoding(content) or "utf-8", "replace")
        corners, labels = [], []
        for number, line in enumerate(text.splitlines(), 1):
            try:
                if numbers := _numbers(line):
                    corners.append(self._corners(numbers[1:]))
                    labels.append(self._label(numbers[0]))
            except DamagedSample as error:
                raise DamagedSample(f"{path}, line {number}: {error}") from None
        return Annotation(
            np.array(corners, float).reshape(-1, 4),
            np.array(labels, np.int64),
            np.zeros(len(labels), bool),
            in_shares=True,
        )

    def _label(self, number: float) -> int:
        if not (number.is_integer() and 0 <= number < _LARGEST_CLASS):
            raise DamagedSample(f"it starts with {number:g}, but a class is a whole number from 0.")
        classes = self.classes
        if not classes.names:
            return int(number)
        if (label := classes.labels.get(int(number))) is None:
            raise DamagedSample(
                f"class {number:.0f} has no name in {classes.file}, which has "
                f"{counted(len(classes.names), 'name')}, numbered from {classes.ids[0]}."
            )
        return label

    def _corners(self, numbers: list[float]) -> list[float]:
        """A last number that is left over is a detector's confidence."""
        extra = len(numbers) - 4
        if extra < 0:
            raise DamagedSample(
                f"it has {counted(len(numbers) + 1, 'number')}, but a box has five: class, x and y "
                "of the centre, width and height."
            )
        if extra <= 1 or extra - self.keypoint_numbers in (0, 1) or _are_keypoints(numbers[4:]):
            x, y, width, height = _shares(numbers[:4])
            return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        if self.keypoint_numbers:
            raise DamagedSample(
                f"it has {extra} numbers after the box, but kpt_shape says {self.keypoint_numbers}."
            )
        if len(numbers) % 2:
            raise DamagedSample(
                f"{len(numbers)} numbers after the class are no box and no polygon. For keypoints, "
                "give kpt_shape in the YAML file."
            )
        xs, ys = _shares(numbers[::2]), _shares(numbers[1::2])
        return [min(xs), min(ys), max(xs), max(ys)]


def _numbers(line: str) -> list[float]:
    line = line.partition("#")[0].strip()
    if "," in line:
        line = line.replace(",", "." if _DECIMAL_COMMAS.fullmatch(line) else " ")
    try:
        numbers = list(map(float, line.split()))
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise DamagedSample(f"it needs only numbers, but is '{printable(line[:60])}'.")
    return numbers


def _are_keypoints(numbers: list[float]) -> bool:
    """Each has x, y and 0, 1 or 2 for whether it is seen. No corner of a polygon lies at 2."""
    flags = set(numbers[2::3])
    return len(numbers) % 3 == 0 and 2 in flags and flags <= {0, 1, 2}


def _shares(numbers: list[float]) -> list[float]:
    if (largest := max(numbers, key=abs)) > _LARGEST_SHARE or largest < -_LARGEST_SHARE:
        raise DamagedSample(
            f"{largest:g} looks like pixels, but YOLO has shares from 0 to 1. Divide by the "
            "image's width and height."
        )
    return numbers
