"""What `feedline check` says of masks: each class's pixels, and what the training size leaves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.data.columns.rows import Rows
from feedline.data.loading.data import Data
from feedline.data.targets.mask_values.runs import Runs
from feedline.data.targets.mask_values.shrinking import TOO_LITTLE, RoundTrip
from feedline.errors import counted, listing
from feedline.tasks.review import Exhibit, Table
from feedline.tasks.review.audit import CLASSES, TargetAudit

#: Shrinking is tried on a mask until each of its classes has been in this many.
_MASKS_TO_SHRINK = 200
_MOST_CLASSES_IN_TERMINAL, _MOST_CLASSES_ON_PAGE = 12, 300

Findings = dict[str, Any]


class MaskAudit(TargetAudit):
    key = "masks"

    def __init__(self, data: Data) -> None:
        assert data.target
        self._target, self._names = data.target, data.classes
        self._positions = {
            split: np.sort(positions)
            for split, positions in data.splits.positions.items()
            if len(positions)
        }
        # The last place is for the pixels that are not scored.
        places = len(self._names) + 1
        self._pixels = {split: np.zeros(places, np.int64) for split in self._positions}
        self._images = {split: np.zeros(places, np.int64) for split in self._positions}
        image = next(model_input for model_input in data.inputs if model_input.has_pixels)
        self._size = image.state["size"]
        self._trip = RoundTrip(self._size, len(self._names)) if self._size else None
        self._times_shrunk = np.zeros(len(self._names), np.int64)

    def add(self, rows: Rows) -> None:
        for split, positions in self._positions.items():
            nearest = positions.take(np.searchsorted(positions, rows.ids), mode="clip")
            of_split = rows.only(nearest == rows.ids)
            for mask in self._target.originals(of_split) or []:
                self._add_mask(mask, split)

    def _add_mask(self, mask: Runs, split: str) -> None:
        classes = len(self._names)
        places = np.where(mask.values < 0, classes, mask.values)
        pixels = np.bincount(places, mask.lengths, classes + 1).astype(np.int64)
        self._pixels[split] += pixels
        self._images[split] += pixels > 0
        is_present = pixels[:classes] > 0
        if self._trip and (self._times_shrunk[is_present] < _MASKS_TO_SHRINK).any():
            self._trip.add(mask.mask())
            self._times_shrunk += is_present

    def findings(self) -> Findings:
        kept = self._trip.overlaps() if self._trip else {}
        classes = [
            {"name": name, "splits": self._counts_of(label), "kept": kept.get(label)}
            for label, name in enumerate(self._names)
        ]
        return {"classes": classes, "ignored": self._counts_of(-1), "size": self._size}

    def _counts_of(self, place: int) -> dict[str, dict[str, float]]:
        return {
            split: {
                "pixels": int(pixels[place]),
                "share": float(pixels[place] / pixels.sum()),
                "images": int(self._images[split][place]),
            }
            for split, pixels in self._pixels.items()
        }

    def describe(self, findings: Findings) -> list[str]:
        named = _named_counts(findings, _MOST_CLASSES_IN_TERMINAL)
        width = max((len(name) for name, _, _ in named), default=0)
        lines = ["each class's share of the pixels, and the images that have it:"]
        for name, splits, _ in named:
            cells = [
                f"{split} {_percent(counts['share']):>6} in {counts['images']:<5,}"
                for split, counts in splits.items()
            ]
            lines.append(f"{name:<{width}}  {' '.join(cells)}".rstrip())
        if (others := len(findings["classes"]) - _MOST_CLASSES_IN_TERMINAL) > 0:
            lines.append(f"and {others:,} more, which check.json has")
        return lines

    def warnings(self, findings: Findings) -> list[str]:
        warnings = []
        classes = [about for about in findings["classes"] if about["kept"] is not None]
        if thin := [about for about in classes if about["kept"] < TOO_LITTLE]:
            thin.sort(key=lambda about: about["kept"])
            overlaps = [f"class {about['name']} ({about['kept']:.2f})" for about in thin]
            warnings.append(
                f"At {_size_text(findings)}, much is lost of {listing(overlaps, 6)}. That is the "
                "IoU of the masks with themselves, once shrunk and enlarged again. Raise "
                "dataset.image_size, or cut the images into tiles."
            )
        if "train" in self._positions:
            unseen = [
                about["name"]
                for about in findings["classes"]
                if not about["splits"]["train"]["pixels"]
            ]
            if unseen:
                warnings.append(
                    f"No training mask has {listing(unseen, 6)}, which so cannot be learnt. Try "
                    "another split.seed, or add images."
                )
        return warnings

    def exhibits(self, findings: Findings) -> Iterator[tuple[str, Exhibit]]:
        named = _named_counts(findings, _MOST_CLASSES_ON_PAGE)
        header = ["class"]
        for split in self._positions:
            header += [f"{split} pixels", f"{split} images"]
        rows = []
        for name, splits, kept in named:
            cells: list[str | float | None] = [name]
            for counts in splits.values():
                cells += [_percent(counts["share"]), counts["images"]]
            rows.append([*cells, kept] if self._size else cells)
        note = "Each class's share of the original masks' pixels, and how many images have it."
        if self._size:
            header.append("kept")
            note += (
                " Kept is the IoU of the masks with themselves, once shrunk to "
                f"{_size_text(findings)} and enlarged again."
            )
        if (others := len(findings["classes"]) - _MOST_CLASSES_ON_PAGE) > 0:
            note += f" check.json has {counted(others, 'more row')}."
        yield CLASSES, Table("Mask classes", header, rows, note)


def _named_counts(findings: Findings, most: int) -> list[tuple[str, dict, float | None]]:
    """The classes with the most pixels, and then what is not scored. Each has what is kept."""
    named = [(about["name"], about["splits"], about["kept"]) for about in findings["classes"]]
    named.sort(key=lambda row: -sum(counts["pixels"] for counts in row[1].values()))
    named = named[:most]
    if any(counts["pixels"] for counts in findings["ignored"].values()):
        named.append(("not scored", findings["ignored"], None))
    return named


def _percent(share: float) -> str:
    if 0 < share < 0.0001:
        return "<0.01%"
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def _size_text(findings: Findings) -> str:
    height, width = findings["size"]
    return f"{height} x {width}"
