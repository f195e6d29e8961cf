"""The entries of a JSON object's arrays, one at a time, so that a large file takes no memory."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import ijson

from feedline.config.schema import DatasetConfig
from feedline.errors import FeedlineError, first_line
from feedline.files.json_text import MOST_NESTING
from feedline.files.reading import check_gzip_ratio, open_file

Event = tuple[str, Any]
_BLOCK_BYTES = 2**16
# Python writes NaN, which is no JSON, and ids of more digits than ijson's C parser takes.
_STRING_OR_ODD_NUMBER = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?|(?P<no_number>NaN|-?Infinity)'
    rb"|(?<![\d.eE+-])(?P<long>-?\d{19,}+)(?![.eE])"
)
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def utf8_blocks(file: Path, encoding: str) -> Iterator[bytes]:
    """The file in UTF-8, without a byte order mark. Such a mark overrules `encoding`."""
    with open_file(file) as opened:
        block = opened.read(max(_BLOCK_BYTES, len(codecs.BOM_UTF8)))
        if block.startswith(codecs.BOM_UTF8):
            encoding = "utf-8-sig"
        elif block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        decoder = codecs.getincrementaldecoder(encoding)()
        while block:
            try:
                yield decoder.decode(block).encode()
            except UnicodeError:
                raise FeedlineError(
                    f"{file} is not {encoding} text. Name its encoding with dataset.encoding."
                ) from None
            block = opened.read(_BLOCK_BYTES)


class JsonStream:
    def __init__(self, file: Path, config: DatasetConfig) -> None:
        self._file, self._config = file, config
        self._bytes_in_entry = 0
        self._events: Iterator[Event] = chain.from_iterable(self._event_lists())

    def entries(self) -> Iterator[tuple[str, Any]]:
        """Each entry with the key of its array. Members that are no arrays are passed over."""
        check_gzip_ratio(self._file, self._config.max_record_bytes)
        if next(self._events)[0] != "start_map":
            raise FeedlineError(f"{self._file} is no JSON object with images and annotations.")
        for event, key in self._events:
            if event == "end_map":
                continue  # The parser goes on to the end, where it refuses any further text.
            opening = next(self._events)
            if opening[0] != "start_array":
                self._value(*opening, depth=2)
                continue
            while (opening := next(self._events))[0] != "end_array":
                yield key, self._value(*opening, depth=3)
                self._bytes_in_entry = 0

    def _value(self, event: str, scalar: Any, depth: int) -> Any:
        """Nearly all events are a polygon's numbers, so those take no call of their own."""
        if event not in ("start_array", "start_map"):
            return scalar
        if depth > MOST_NESTING:
            raise FeedlineError(f"{self._file} is nested more than {MOST_NESTING} levels deep.")
        events = self._events
        if event == "start_array":
            items = []
            for event, item in events:
                if event == "number":
                    items.append(item)
                elif event == "end_array":
                    break
                else:
                    items.append(self._value(event, item, depth + 1))
            return items
        members = {}
        for event, key in events:
            if event == "end_map":
                break
            event, member = next(events)
            members[key] = member if event == "number" else self._value(event, member, depth + 1)
        return members

    def _event_lists(self) -> Iterator[list[Event]]:
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, use_float=True)
        try:
            for block in _as_plain_json(self._blocks()):
                parser.send(block)
                yield events
                events.clear()
            parser.close()
        except (ijson.JSONError, UnicodeError) as error:
            raise FeedlineError(
                f"{self._file} is not valid JSON: {first_line(error).rstrip('.')}. "
                "Copy or export it again."
            ) from None
        yield events

    def _blocks(self) -> Iterator[bytes]:
        """All but the last end in a comma, so that none ends inside a number or an escape."""
        limit, unsent = self._config.max_record_bytes, bytearray()
        for block in utf8_blocks(self._file, self._config.encoding):
            if self._bytes_in_entry > limit + _BLOCK_BYTES:
                raise FeedlineError(
                    f"{self._file} has an entry of more than dataset.max_record_bytes={limit}. "
                    "If that is as it should be, raise the key."
                )
            self._bytes_in_entry += len(block)
            head, comma, rest = block.rpartition(b",")
            if comma:
                yield bytes(unsent + head + comma)
                unsent.clear()
            unsent += rest
        if unsent:
            yield bytes(unsent)


def _as_plain_json(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """NaN and infinity become null, and a very long whole number becomes text."""
    starts_in_string = False
    for block in blocks:
        has_long_number = b"0" * 19 in block.translate(_DIGITS_AS_ZEROS)
        if has_long_number or b"NaN" in block or b"Infinity" in block:
            opening = b'"' if starts_in_string else b""
            yield _STRING_OR_ODD_NUMBER.sub(_mended, opening + block)[len(opening) :]
        else:
            yield block
        if block.replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"') % 2:
            starts_in_string = not starts_in_string


def _mended(match: re.Match[bytes]) -> bytes:
    if match["no_number"]:
        return b"null"
    return b'"%b"' % match[0] if match["long"] else match[0]
