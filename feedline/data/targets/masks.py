"""A class for each pixel. A mask's values are never interpolated.

Masks are a ragged column of their own, and another has them at their original size, compressed. The
`TARGET` column lists the values that each one holds, so that the classes are known after the scan
without any mask being kept in memory.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
import pyarrow as pa

from feedline.config.schema import Config, DatasetConfig
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.base import EXAMPLE_SIDE, FieldCodec
from feedline.data.fields.image.augmentation.placement import Placement
from feedline.data.fields.image.codec import ImageCodec
from feedline.data.fields.image.decoding import ORIGINALS, Decoder, ImageValue, is_path
from feedline.data.source import Field
from feedline.data.spec import DataSpec
from feedline.data.targets.base import TargetCodec, ValueMap, indices_in_trained
from feedline.data.targets.label_forms import LabelForm
from feedline.data.targets.mask_values import classes, colors, shrinking
from feedline.data.targets.mask_values.contents import Contents
from feedline.data.targets.mask_values.reading import VALUES, read_mask, read_version_1_mask
from feedline.data.targets.mask_values.runs import Runs
from feedline.data.targets.stored import TARGET, StoredTargets
from feedline.errors import DamagedSample, FeedlineError
from feedline.files.system import read_ahead

#: The class of a pixel that is not scored. PyTorch's losses leave this one out by default.
IGNORED = -100
_MASK, _ORIGINAL_MASK = "mask", "mask.original"
_EXAMPLES_FOR_THE_SIZE = 48
_WHITE = 255


@dataclass(frozen=True, kw_only=True)
class MaskTarget(TargetCodec):
    kinds = ("mask",)
    label_form = LabelForm.OTHER
    usual_format = "segmentation"
    is_spatial = True
    outputs_per = "pixel"
    ragged_columns = (_MASK, _ORIGINAL_MASK)

    #: Each class's value in a mask, which may stand for a colour.
    mask_values: list[int]
    ignored_value: int | None
    #: For each code of the `TARGET` column, what those masks hold.
    contents: list[Contents] = field(default_factory=list)
    #: Whether any pixel has the ignored value. If none has, no blend is taken for it either.
    has_ignored: bool = True

    @classmethod
    def is_uniform(cls) -> bool:
        return True  # In a batch, a mask has the size of its image.

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        """Each mask has a class above a random row, and another below."""
        is_below = np.arange(EXAMPLE_SIDE) > random.integers(0, EXAMPLE_SIDE, (count, 1))
        masks = is_below[..., None].repeat(EXAMPLE_SIDE, axis=2).astype(np.uint8)
        return {Field("mask", "mask", "target"): masks}

    @classmethod
    def is_declared_by(cls, target: Field, has_image: bool) -> bool:
        return target.kind in cls.kinds

    @classmethod
    def needed_side(
        cls, examples: Rows, sizes: list[tuple[int, int]], decoder: Decoder, config: DatasetConfig
    ) -> int | None:
        are_small = max(height * width for height, width in sizes) <= shrinking.SIDES[0] ** 2
        if are_small or config.reading_version < 4:
            return None
        masks, contents = _read_some(examples.columns.get(_MASK, []), decoder)
        values = set[int]().union(*classes.value_sets(contents, classes.go_by_colors(contents)))
        if not values:
            return None
        ignored = classes.ignored_value(config, values, contents)
        target = cls(
            name="",
            mask_values=sorted(values - {ignored}),
            ignored_value=ignored,
            contents=contents,
            has_ignored=ignored in values,
        )
        masks = [target._as_classes(mask, code) for code, mask in enumerate(masks)]
        return shrinking.least_side(masks, list(map(colors.name_of, target.mask_values)))

    @classmethod
    def pack(cls, target: Field, values: Column, rows: Rows, locate: Locate) -> None:
        rows.columns[_MASK] = values

    @classmethod
    def decode(cls, rows: Rows, image: FieldCodec | None, locate: Locate) -> Rows:
        """Each mask at the size of its decoded image, and the list of its values."""
        assert isinstance(image, ImageCodec)
        masks: list[np.ndarray | None] = [None] * len(rows)
        originals: list[np.ndarray | None] = [None] * len(rows)
        value_lists: list[str | None] = [None] * len(rows)
        damaged = dict(rows.damaged)
        for row, value in enumerate(read_ahead(rows.columns[_MASK])):
            position = int(rows.ids[row])
            if position in damaged:
                continue
            original_size = tuple(rows.columns[image.column + ORIGINALS][row, :2])
            try:
                mask, contents = _read(value, image.decoder, original_size)
            except DamagedSample as error:
                damaged[position] = f"{locate(position)}: {error}"
                continue
            value_lists[row] = contents.text()
            originals[row] = Runs.of(colors.packed(mask)).compressed()
            height, width = rows.columns[image.column][row].shape[:2]
            shrunk = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            masks[row] = shrunk.reshape(height, width, -1)
        decoded = {_MASK: masks, _ORIGINAL_MASK: originals}
        decoded[TARGET] = pa.array(value_lists, pa.string())
        return Rows(rows.ids, rows.columns | decoded, damaged)

    @classmethod
    def class_names(cls, stored: StoredTargets) -> list[str]:
        return list(stored.field.names)

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        codes = stored.complete_rows.astype(np.int32)
        counts = np.bincount(codes, minlength=len(stored.labels)).tolist()
        contents = list(map(Contents.parse, stored.labels, counts))
        by_colors = classes.go_by_colors(contents)
        value_sets = classes.value_sets(contents, by_colors)
        all_values = set[int]().union(*value_sets)
        if contents and not all_values:
            raise FeedlineError(
                "No value fills an area in any mask, so they look like photographs. "
                "If their folder is a class, use dataset=imagefolder."
            )
        ignored = classes.ignored_value(config, all_values, contents, stored.field.names)
        values = sorted(all_values - {ignored})
        if config.reads_as_version_1:
            is_named_pair = values == [0, _WHITE] and len(stored.field.names) == 2
            names = [stored.class_name(str(value)) for value in values]
            names = list(stored.field.names) if is_named_pair else names
        else:
            names = classes.class_names(values, stored.field.names, ignored)
            classes.warn_of_edges(contents, sorted(all_values), ignored)
        reason = "it is a mask in colours" if by_colors else "it is a mask"
        if ignored is not None and ignored in all_values:
            reason += f", in which {colors.name_of(ignored)} is not scored"
        return cls(
            name=stored.field.name,
            reason=reason,
            classes=names,
            value_map=ValueMap.of_sets([held - {ignored} for held in value_sets], values),
            mask_values=values,
            ignored_value=ignored,
            contents=contents,
            has_ignored=ignored in all_values,
        )

    def assemble(self, rows: Rows, placement: Placement | None) -> np.ndarray:
        """N x H x W class indices."""
        assert placement
        masks = rows.columns[_MASK]
        if not colors.are_colors(self.mask_values):
            return placement.place_classes(masks, self._class_of_value, IGNORED)
        codes = rows.columns[TARGET].astype(int).tolist()
        indices = list(map(self._known_colors, masks, codes))
        return placement.place_classes(indices, self._class_of_known, IGNORED)

    def originals(self, rows: Rows) -> list[Runs]:
        """Of class indices."""
        masks = map(Runs.decompressed, rows.columns[_ORIGINAL_MASK])
        return list(map(self._as_classes, masks, rows.columns[TARGET].astype(int).tolist()))

    def _as_classes(self, mask: Runs, code: int) -> Runs:
        if colors.are_colors(self.mask_values):
            labels = self._class_of_known[self._known_colors(mask.values[None, :, None], code)]
        else:
            labels = self._class_of_value[mask.values]
        dtype = np.int16 if len(self.mask_values) < 2**15 else np.int32
        return replace(mask, values=labels.reshape(-1).astype(dtype))

    def _known_colors(self, mask: np.ndarray, code: int) -> np.ndarray:
        """H x W x 1 indices into `_known`."""
        distinct, places = np.unique(colors.packed(mask), return_inverse=True)
        palette = self.contents[code].palette
        shown = [palette[index] for index in distinct.tolist()] if palette else distinct
        indices = colors.nearest(shown, self._known).astype(np.uint16)
        return indices[places].reshape(*mask.shape[:2], 1)

    @cached_property
    def _known(self) -> list[int]:
        """The classes' values, and then the ignored one."""
        if self.ignored_value is None or not self.has_ignored:
            return self.mask_values
        return [*self.mask_values, self.ignored_value]

    @cached_property
    def _class_of_known(self) -> np.ndarray:
        return np.array([*range(len(self.mask_values)), IGNORED])

    @cached_property
    def _class_of_value(self) -> np.ndarray:
        class_of_value = np.full(VALUES, IGNORED)
        if any(mask.is_smoothed for mask in self.contents) and self._known:
            greys = np.arange(_WHITE + 1)
            class_of_value[greys] = self._class_of_known[colors.nearest(greys, self._known)]
        class_of_value[self.mask_values] = range(len(self.mask_values))
        return class_of_value

    def settled(self, config: Config) -> Config:
        ignored = classes.as_setting(self.ignored_value)
        return replace(config, dataset=replace(config.dataset, ignore_index=ignored))

    def complete_spec(self, spec: DataSpec) -> DataSpec:
        return replace(spec, mask_values=tuple(self.mask_values))

    def for_trained_run(self, trained: DataSpec) -> Self:
        by_colors, ignored = colors.are_colors(trained.mask_values), self.ignored_value
        if by_colors and ignored is not None:
            ignored = colors.as_color(ignored)
        held = set[int]().union(*classes.value_sets(self.contents, by_colors, trained.mask_values))
        names = [colors.name_of(value) for value in sorted(held - {ignored})]
        indices_in_trained(names, list(map(colors.name_of, trained.mask_values)), "mask values")
        return replace(
            self,
            classes=list(trained.classes),
            mask_values=list(trained.mask_values),
            ignored_value=ignored,
            has_ignored=ignored in held,
        )


def _read_some(values: Column, decoder: Decoder) -> tuple[list[Runs], list[Contents]]:
    """A few dozen, spread evenly. The scan reports those that cannot be read."""
    masks, contents = [], []
    for row in range(0, len(values), len(values) // _EXAMPLES_FOR_THE_SIZE + 1):
        with suppress(DamagedSample):
            mask, held = _read(values[row], decoder)
            masks.append(Runs.of(colors.packed(mask)))
            contents.append(held)
    return masks, contents


def _read(
    value: ImageValue | None, decoder: Decoder, size: tuple[int, ...] | None = None
) -> tuple[np.ndarray, Contents]:
    if value is None:
        raise DamagedSample("there is no mask for it.")
    is_version_1 = decoder.conversion.format.is_version_1
    mask, contents = decoder.with_image(value, read_version_1_mask if is_version_1 else read_mask)
    if size and mask.shape[:2] != size:
        named = f"its mask {value!s}" if is_path(value) else "its mask"
        raise DamagedSample(
            f"the image is {size[0]} x {size[1]}, but {named} is {mask.shape[0]} x {mask.shape[1]}."
        )
    return mask, contents
