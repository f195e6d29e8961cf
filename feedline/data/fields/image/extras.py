"""Images in `feedline check` and in an exported model."""

import math
from collections import Counter
from typing import Any

import torch

from feedline.data.columns.rows import Rows
from feedline.data.fields.base import State
from feedline.data.fields.extras import ExportedInput, FieldAudit, standardised
from feedline.data.fields.image.augmentation.augment import MOST_CROPPED_ASPECT, Augment
from feedline.data.fields.image.decoding import MODES, ORIGINALS, Original
from feedline.data.fields.image.values.format import PixelFormat
from feedline.data.fields.image.values.transparency import BACKGROUNDS
from feedline.data.fields.image.values.value_range import ValueRange
from feedline.data.spec import InputSpec

_MOST_SIZES_LISTED = 1000
_NEARLY_ZERO = 1e-4


class ImageAudit(FieldAudit):
    """Counts the sizes and the modes of the originals."""

    key, key_by_field = "images", "image_columns"

    def __init__(self, column: str) -> None:
        self._column = column + ORIGINALS
        self._originals: Counter[Original] = Counter()

    def add(self, rows: Rows) -> None:
        self._originals.update(map(Original._make, rows.columns[self._column].tolist()))

    def findings(self) -> dict[str, Any]:
        sizes, modes = Counter[str](), Counter[str]()
        # An image that a sample lacks has no size.
        present = Counter({at: count for at, count in self._originals.items() if at.height})
        for original, count in present.items():
            sizes[f"{original.height} x {original.width}"] += count
            modes[MODES[original.mode]] += count
        sides = [side for original in present for side in (original.height, original.width)]
        return {
            "sizes": dict(sizes.most_common(_MOST_SIZES_LISTED)),
            "different_sizes": len(sizes),
            "shortest_side": min(sides, default=0),
            "longest_side": max(sides, default=0),
            "missing": self._originals.total() - present.total(),
            "modes": dict(modes.most_common()),
        }


class ExportedImage(ExportedInput):
    decodes_files = True
    script_encoder = "picture"

    def __init__(self, spec: InputSpec, state: State) -> None:
        super().__init__(spec)
        self._state = state
        self._format = PixelFormat.from_state(state.get("format"))
        self._range = ValueRange.from_state(state.get("range"))
        self._augment = Augment(**state["augment"])
        self._mean = torch.tensor(state["mean"])[:, None, None]
        self._std = torch.tensor(state["std"])[:, None, None]

    def preprocess(self, values: torch.Tensor) -> torch.Tensor:
        return standardised(values, self._mean, self._std)

    def takes(self) -> str:
        form = self._format
        steps = ["floats from 0 to 1, batch x channels x height x width, upright"]
        if value_range := self._range:
            outside = "clip the result to 0..1" if value_range.clips else "do not clip the result"
            steps.append(
                "for more than 8 bits, give (value - low) / (high - low), with low and high from "
                f"`pixel_range`; {outside}, and give 0 for a missing value"
            )
        if form.stacks_pages:
            steps.append("each page of a file is a channel")
        if not form.bands:
            steps.append(f"lay transparent pixels over {BACKGROUNDS[form.background]}")
        return "; ".join([*steps, *self._resizing_steps()])

    def _resizing_steps(self) -> list[str]:
        if self._state["size"] is None:
            return ["no resizing: the image must have the size of `shape`"]
        steps = []
        if self._state["cover"]:
            steps.append(
                "with scale = max(cover height / height, cover width / width) below 1, resize to "
                "the rounded height and width times scale, and from 0.5 down first let Pillow's "
                "`draft` decode a JPEG at a size of at least that, rounded up"
            )
        steps.append("convert between grey and RGB as OpenCV does, if the channels differ")
        if self._augment.shows_all:
            steps.append("resize the whole image, stretched, to `size`")
        else:
            steps.append("resize the largest centred crop of the aspect ratio of `size` to `size`")
        if self._augment.shows_long_images and not self._augment.shows_all:
            steps.append(
                "stretch the whole image instead if its aspect ratio differs from that of `size` "
                "by a factor of more than `stretch_beyond`"
            )
        method = (
            "each resize is OpenCV's, on the values as they are stored: INTER_AREA if a side "
            "shrinks to less than half and none grows, and else INTER_LINEAR"
        )
        return [*steps, method]

    def details(self) -> dict[str, Any]:
        stretch_beyond = MOST_CROPPED_ASPECT if self._augment.shows_long_images else None
        details = {
            "size": self._state["size"],
            "cover": self._state["cover"],
            "stretch_beyond": 0 if self._augment.shows_all else stretch_beyond,
            "background": self._format.background,
            "reading_version": 1 if self._format.is_version_1 else 2,
        }
        if self._range:
            details["pixel_range"] = [self._range.black, self._range.white]
        return details

    def beyond_a_script(self) -> str | None:
        if self._format.is_deep:
            return "the images have more than 8 bits"
        if self._format.bands or self._format.stacks_pages:
            return "the images have other bands than grey or RGB"
        return None

    def in_a_mix(self) -> ExportedInput:
        return _OptionalImage(self.spec, self._state)


class _OptionalImage(ExportedImage):
    """As in training, the model gets zeros for a missing image, and for no other."""

    missing_value = math.nan

    def preprocess(self, values: torch.Tensor) -> torch.Tensor:
        pixels = super().preprocess(values).flatten(1)
        is_present = ~values[:, :1, 0, 0].isnan()
        is_blank = is_present & (pixels.abs().amax(1, keepdim=True) == 0)
        first = pixels[:, :1] + _NEARLY_ZERO * is_blank
        return torch.cat([first, pixels[:, 1:]], dim=1).reshape(values.shape)

    def takes(self) -> str:
        return f"{super().takes()}; a missing image is NaN throughout"

    def details(self) -> dict[str, Any]:
        return super().details() | {"may_be_missing": True}
