"""A class for each pixel. A mask's values are never interpolated.

Masks are a ragged column of their own. The `TARGET` column lists the values that each one holds,
so that the classes are known after the scan without any mask being kept in memory.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image

from feedline.config.schema import Config, DatasetConfig
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.base import FieldCodec
from feedline.data.fields.image.codec import ImageCodec
from feedline.data.fields.image.decoding import ORIGINALS, Decoder, ImageValue, is_path, upright
from feedline.data.fields.image.placement import Placement
from feedline.data.source import Field
from feedline.data.spec import DataSpec
from feedline.data.targets.base import TargetCodec, ValueMap, indices_in_trained
from feedline.data.targets.label_forms import LabelForm
from feedline.data.targets.stored import TARGET, StoredTargets
from feedline.errors import DamagedSample

#: The class of a pixel that is not scored. PyTorch's losses leave this one out by default.
IGNORED = -100
_MASK = "mask"
_MASK_VALUES = 2**16
_WHITE = 255


@dataclass(frozen=True, kw_only=True)
class MaskTarget(TargetCodec):
    kinds = ("mask",)
    label_form = LabelForm.OTHER
    usual_format = "segmentation"
    is_spatial = True
    outputs_per = "pixel"
    ragged_columns = (_MASK,)

    #: Each class's value in a mask.
    mask_values: list[int]
    ignored_value: int | None

    @classmethod
    def is_uniform(cls) -> bool:
        return True  # In a batch, a mask has the size of its image.

    @classmethod
    def is_declared_by(cls, target: Field, has_image: bool) -> bool:
        return target.kind in cls.kinds

    @classmethod
    def pack(cls, target: Field, values: Column, rows: Rows, locate: Locate) -> None:
        rows.columns[_MASK] = values

    @classmethod
    def decode(cls, rows: Rows, image: FieldCodec | None, locate: Locate) -> Rows:
        """Each mask at the size of its decoded image, and the list of its values."""
        assert isinstance(image, ImageCodec)
        masks: list[np.ndarray | None] = [None] * len(rows)
        value_lists: list[str | None] = [None] * len(rows)
        damaged = dict(rows.damaged)
        for row, position in enumerate(rows.ids.tolist()):
            if position in damaged:
                continue
            original_size = tuple(rows.columns[image.column + ORIGINALS][row, :2])
            try:
                mask = _read(rows.columns[_MASK][row], image.decoder, original_size)
            except DamagedSample as error:
                damaged[position] = f"{locate(position)}: {error}"
                continue
            value_lists[row] = ",".join(map(str, np.flatnonzero(np.bincount(mask.reshape(-1)))))
            height, width = rows.columns[image.column][row].shape[:2]
            shrunk = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            masks[row] = shrunk[..., None]
        decoded = {_MASK: masks, TARGET: pa.array(value_lists, pa.string())}
        return Rows(rows.ids, rows.columns | decoded, damaged)

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        value_sets = [set(map(int, filter(None, text.split(",")))) for text in stored.labels]
        all_values = set[int]().union(*value_sets)
        ignored = config.ignore_index
        if ignored == "auto":
            # In a black and white mask, white is the object. In others it marks the borders.
            ignored = None if all_values <= {0, _WHITE} else _WHITE
        values = sorted(all_values - {ignored})
        classes = [stored.class_name(str(value)) for value in values]
        if values == [0, _WHITE] and len(stored.field.names) == 2:
            classes = list(stored.field.names)
        reason = "it is a mask"
        if ignored in all_values:
            reason += f", in which {ignored} is not scored"
        return cls(
            name=stored.field.name,
            reason=reason,
            classes=classes,
            value_map=ValueMap.of_sets([held - {ignored} for held in value_sets], values),
            mask_values=values,
            ignored_value=ignored,
        )

    def assemble(self, rows: Rows, placement: Placement | None) -> np.ndarray:
        """N x H x W class indices."""
        assert placement
        return self._class_of_value[placement.place_masks(rows.columns[_MASK])[..., 0]]

    @cached_property
    def _class_of_value(self) -> np.ndarray:
        classes = np.full(_MASK_VALUES, IGNORED)
        classes[self.mask_values] = range(len(self.mask_values))
        return classes

    def settled(self, config: Config) -> Config:
        return replace(config, dataset=replace(config.dataset, ignore_index=self.ignored_value))

    def complete_spec(self, spec: DataSpec) -> DataSpec:
        return replace(spec, mask_values=tuple(self.mask_values))

    def for_trained_run(self, trained: DataSpec) -> Self:
        indices_in_trained(self.mask_values, trained.mask_values, "mask values")
        return replace(self, classes=list(trained.classes), mask_values=list(trained.mask_values))


def _read(value: ImageValue | None, decoder: Decoder, size: tuple[int, ...]) -> np.ndarray:
    if value is None:
        raise DamagedSample("there is no mask for it.")
    mask = decoder.with_image(value, _values)
    if mask.shape != size:
        named = f"its mask {value!s}" if is_path(value) else "its mask"
        raise DamagedSample(
            f"the image is {size[0]} x {size[1]}, but {named} is {mask.shape[0]} x {mask.shape[1]}."
        )
    return mask


def _values(mask: Image.Image) -> np.ndarray:
    if mask.format == "JPEG":
        raise ValueError("JPEG blurs a mask's values. Save the masks as PNG")
    values = np.asarray(upright(mask))
    if values.ndim == 3:
        colors = values[..., :3] if values.shape[2] > 2 else values[..., :1]
        if (colors != colors[..., :1]).any():
            raise ValueError("a mask needs an index or a palette, and this has RGB colours")
        values = values[..., 0]
    whole = values.astype(np.uint16)
    if (whole != values).any():
        raise ValueError(f"a mask holds whole numbers from 0 to {_MASK_VALUES - 1}")
    return whole
