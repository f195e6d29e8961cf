"""The text of a list of images, within the limits on its lines and on a JSON document."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.errors import FeedlineError
from feedline.files.reading import open_file

_START_BYTES = 2**16
_MOST_LINE_BYTES = 2**22
_MOST_DOCUMENT_BYTES = 2**27


class ListText(TextFile):
    """A line has a path and labels, so it needs far less room than a table's record may."""

    @classmethod
    def of(cls, path: Path, config: DatasetConfig) -> "ListText":
        return cls(path, config.encoding, min(config.max_record_bytes, _MOST_LINE_BYTES))

    def start(self) -> str:
        """The first characters, however long the first line is."""
        with open_file(self.path) as file:
            return file.read(_START_BYTES).decode(self.encoding, "ignore").removeprefix("\ufeff")

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        for piece in self.pieces():
            for number, text in enumerate(self.decode(piece).split("\n"), piece.line):
                if text.strip():
                    yield number, text

    def document(self) -> str:
        """The whole file, which may well be one line."""
        texts, size = [], 0
        for piece in replace(self, max_record_bytes=_MOST_DOCUMENT_BYTES).pieces():
            size += len(piece.content)
            if size > _MOST_DOCUMENT_BYTES:
                raise self._too_large()
            texts.append(self.decode(piece))
        return "".join(texts)

    def _check_record_length(self, length: int, line: int) -> None:
        if length > _MOST_DOCUMENT_BYTES:
            raise self._too_large()
        if length > self.max_record_bytes == _MOST_LINE_BYTES:
            raise FeedlineError(
                f"{self.path}, line {line:,} is longer than {_MOST_LINE_BYTES // 2**20} MiB. "
                "A list of images has a path and its labels on each line."
            )
        super()._check_record_length(length, line)

    def _too_large(self) -> FeedlineError:
        return FeedlineError(
            f"{self.path} is larger than {_MOST_DOCUMENT_BYTES // 2**20} MiB, the most for a JSON "
            "list of images. Write it as JSON lines or as CSV."
        )
