"""A target whose size differs from sample to sample, such as an image's boxes or a text's tags."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.image.augmentation.placement import Placement
from feedline.data.source import Field
from feedline.data.targets.base import AS_ASKED, TargetCodec
from feedline.data.targets.label_forms import LabelForm
from feedline.data.targets.stored import TARGET, StoredTargets
from feedline.errors import DamagedSample, counted

_ITEMS = "target_items"


@dataclass(frozen=True, kw_only=True)
class RaggedTarget(TargetCodec):
    """The items lie in a ragged column, and the `TARGET` column counts each sample's."""

    label_form = LabelForm.OTHER
    ragged_columns = (_ITEMS,)

    @classmethod
    def parse(cls, value: Any) -> np.ndarray:
        """What is stored of one raw target, with an entry along the first axis for each item."""
        return np.asarray(value, np.float32)

    @classmethod
    def pack(cls, target: Field, values: Column, rows: Rows, locate: Locate) -> None:
        parsed: list[np.ndarray | None] = [None] * len(rows)
        counts = np.full(len(rows), np.nan)
        for row, (position, value) in enumerate(zip(rows.ids.tolist(), values, strict=True)):
            try:
                items = cls.parse(value)
                parsed[row], counts[row] = items, len(items)
            except (DamagedSample, TypeError, ValueError) as error:
                rows.damaged[position] = f"{locate(position)}: {target.name}: {error}"
        rows.columns[_ITEMS], rows.columns[TARGET] = parsed, counts

    @classmethod
    def convert(cls, target: Field, values: Column) -> Column:
        return np.array([len(value) for value in values], np.float64)

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        return cls(name=stored.field.name, reason=reason or AS_ASKED)

    def assemble(self, rows: Rows, placement: Placement | None) -> Any:
        """A list with an array for each sample."""
        return list(rows.columns[_ITEMS])

    def label(self, encoded: np.ndarray) -> str:
        return counted(int(encoded), "item")
