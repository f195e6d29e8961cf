"""The outcome of one check."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    check: str
    #: What was found, in a line.
    summary: str
    status: Status = "ok"
    #: What to do, if it is not ok.
    remedy: str | None = None
    #: The figures behind the summary, for a bug report.
    details: dict[str, Any] = field(default_factory=dict)
