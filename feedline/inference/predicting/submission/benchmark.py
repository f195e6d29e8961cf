"""A submission in JSON lines, for an input whose format knows what its benchmark wants."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from feedline.errors import FeedlineError
from feedline.files.writing import replacing
from feedline.inference.predicting.predictions import Predictions

_SUFFIXES = (".json", ".jsonl")
_LONGEST_LINE = 2**12


@runtime_checkable
class HasSubmissionLines(Protocol):
    """Any source may have this method."""

    def submission_lines(self, predictions: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """A record for each sample, given the `prediction` of each in their order."""


def is_named_as_json(output: Path) -> bool:
    return output.suffix.lower() in _SUFFIXES


def submission_lines(predictions: Predictions) -> Iterator[dict[str, Any]] | None:
    """None where the input's format has no such lines."""
    source, *other_parts = predictions.data.source.parts.values()
    if not isinstance(source, HasSubmissionLines):
        return None
    options = predictions.options
    if options.keep or options.top or options.interval:
        raise FeedlineError(
            "The benchmark decides the keys of a submission, so keep=, top= and interval= have no "
            "place in it. Leave them out, or name a .csv file in output=."
        )
    if other_parts:
        raise FeedlineError("A submission is for one file. Name it in input=.")
    return source.submission_lines(_answers(predictions))


def _answers(predictions: Predictions) -> Iterator[Any]:
    for keys, cells in predictions:
        if cells is None:
            raise FeedlineError(f"A submission needs every sample, and {keys[0]} is damaged.")
        yield cells[0]


def write_lines(path: Path, records: Iterable[dict[str, Any]]) -> int:
    count = 0
    with replacing(path) as file:
        for record in records:
            line = json.dumps(record, ensure_ascii=False)
            file.write(f"{line}\n".encode(errors="backslashreplace"))
            count += 1
    return count


def has_keys_of(record: dict[str, Any], path: Path) -> bool:
    """Whether the file begins with a line like this one, as an earlier submission does."""
    with path.open("rb") as file:
        line = file.readline(_LONGEST_LINE)
    try:
        return list(json.loads(line)) == list(record)
    except (ValueError, TypeError, RecursionError):
        return False
