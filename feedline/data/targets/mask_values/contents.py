"""What one mask holds. The scan keeps it as a short text, which many masks share."""

from dataclasses import dataclass, field
from typing import Self

_SMOOTHED, _THIN = "~", "?"


@dataclass(frozen=True)
class Contents:
    #: In ascending order. Of a smoothed mask, only those that it was painted in.
    values: list[int]
    is_smoothed: bool = False
    #: The values that fill no area anywhere, and so may be a smoothed edge.
    thin: set[int] = field(default_factory=set)
    #: If the values are indices into a palette, the colour of each.
    palette: dict[int, int] = field(default_factory=dict)
    #: How many masks hold just this. It is no part of the text.
    count: int = 1

    def text(self) -> str:
        """Such as `0,1,255`, `~0,255`, `0,128?,255` or `0=16777216`."""
        entries = []
        for value in self.values:
            entry = f"{value}={self.palette[value]}" if self.palette else str(value)
            entries.append(entry + _THIN if value in self.thin else entry)
        return (_SMOOTHED if self.is_smoothed else "") + ",".join(entries)

    @classmethod
    def parse(cls, text: str, count: int) -> Self:
        values, thin, palette = [], set(), {}
        for entry in filter(None, text.removeprefix(_SMOOTHED).split(",")):
            value, _, color = entry.removesuffix(_THIN).partition("=")
            values.append(int(value))
            if entry.endswith(_THIN):
                thin.add(int(value))
            if color:
                palette[int(value)] = int(color)
        return cls(values, text.startswith(_SMOOTHED), thin, palette, count)
