"""The text of a list of images, within the limits on its lines and on a JSON document."""

from collections.abc import Iterator
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.errors import FeedlineError

_MOST_LINE_BYTES = 2**22
_MOST_DOCUMENT_CHARACTERS = 2**27


class ListText(TextFile):
    @classmethod
    def of(cls, path: Path, config: DatasetConfig) -> "ListText":
        return cls(path, config.encoding, config.max_record_bytes)

    @property
    def longest_line(self) -> int:
        """A line has a path and labels, so it needs far less room than a table's record may."""
        return min(super().longest_line, _MOST_LINE_BYTES)

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        return (line for piece in self.pieces() for line in self.lines(piece))

    def document(self) -> str:
        """The whole file, which may well be one line."""
        texts, size = [], 0
        for text in self.texts():
            texts.append(text)
            size += len(text)
            if size > _MOST_DOCUMENT_CHARACTERS:
                raise FeedlineError(
                    f"{self.path} is larger than {_MOST_DOCUMENT_CHARACTERS // 2**20} MiB, the "
                    "most for a JSON list of images. Write it as JSON lines or as CSV."
                )
        return "".join(texts)

    def _check_record_length(self, length: int, line: int) -> None:
        if length > _MOST_LINE_BYTES:
            raise FeedlineError(
                f"{self.path}, line {line:,} is longer than {_MOST_LINE_BYTES // 2**20} MiB. "
                "A list of images has a path and its labels on each line."
            )
        super()._check_record_length(length, line)
