"""The header of a MindRecord file: a little-endian 64-bit length, and then JSON."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from feedline.errors import FeedlineError, listing, printable
from feedline.files.json_text import parse_json
from feedline.files.reading import read_file
from feedline.files.system import file_size

LENGTH_BYTES = 8
#: There is no magic number. A safetensors file begins alike, but its first value is an object.
SIGNATURE = (
    rb'(?s:.{4})\0{4}\{\s*"(header_size|index_fields|page|page_size|compression_size|schema'
    rb'|shard_addresses|shard_id|statistics|version)"\s*:\s*[^\s{]'
)
_START_BYTES = 64
_VERSIONS = ("2.0", "3.0")
_ENCRYPTED_END = b"ENCRYPT"
#: MindSpore has these limits too.
_MOST_HEADER_BYTES, _MOST_SHARDS = 2**27, 4096
_MOST_AXES = 32


class Column(BaseModel, frozen=True):
    """One field of the schema."""

    type: Literal["int32", "int64", "float32", "float64", "string", "bytes"]
    #: -1 stands for an axis whose length varies.
    shape: tuple[Literal[-1] | PositiveInt, ...] = Field((), max_length=_MOST_AXES)

    @property
    def holds_integers(self) -> bool:
        return self.type.startswith("int")

    @property
    def holds_numbers(self) -> bool:
        return self.type not in ("string", "bytes")


class Schema(BaseModel, frozen=True):
    columns: dict[str, Column] = Field(alias="schema", min_length=1)
    #: The bytes and the arrays, in the order that each record has them.
    blob_fields: tuple[str, ...]

    @property
    def scalar_fields(self) -> list[str]:
        return [name for name in self.columns if name not in self.blob_fields]


class _Page(BaseModel):
    page_id: NonNegativeInt
    page_type: str
    page_type_id: int
    #: The bytes that are used.
    page_size: NonNegativeInt
    end_row_id: NonNegativeInt = 0


class _IndexField(BaseModel):
    index_field: str


class _Layout(BaseModel):
    header_size: PositiveInt
    page_size: PositiveInt
    #: A shard that got no records has null for its pages.
    page: list[_Page] | None
    index_fields: list[_IndexField] | None = None
    shard_addresses: list[str] = Field(max_length=_MOST_SHARDS)
    shard_id: NonNegativeInt


@dataclass(frozen=True)
class Header:
    path: Path
    schema: Schema
    compresses_integers: bool
    #: Where the records' scalars lie in the file, and where their blobs do, in order.
    raw_pages: tuple[range, ...]
    blob_pages: tuple[range, ...]
    #: How many records there are. It is 0 if the header does not say.
    count: int
    #: The fields by which the `.db` can be searched, in the order in which they were given.
    index_fields: tuple[str, ...]
    #: The names that all shards of its set were written under, and its own place among them.
    shard_names: tuple[str, ...]
    shard_index: int


def is_mindrecord(path: Path) -> bool:
    """Whether the file begins as one, even if it is of no use."""
    return re.match(SIGNATURE, read_file(path, 0, _START_BYTES)) is not None


def read_header(path: Path) -> Header:
    size = file_size(path)
    content = _parsed_json(path, size)
    version = content.get("version")
    if version not in _VERSIONS:
        raise _obsolete(path, f"is of version {printable(str(version)[:20])}")
    schema = _checked_schema(content.get("schema"), path)
    try:
        layout = _Layout.model_validate(content)
    except ValidationError as error:
        raise _damaged(path, _first_mistake(error)) from None
    if layout.shard_id >= len(layout.shard_addresses):
        raise _damaged(path, "it is not among its own shards")
    pages = sorted(layout.page or [], key=lambda page: page.page_type_id)
    are_too_full = any(page.page_size > layout.page_size for page in pages)
    if are_too_full or len({page.page_id for page in pages}) < len(pages):
        raise _damaged(path, "its pages overlap")
    raw_pages = _byte_ranges(pages, "RAW_DATA", layout)
    blob_pages = _byte_ranges(pages, "BLOB_DATA", layout)
    needed = max((page.stop for page in raw_pages + blob_pages), default=0)
    if needed > size:
        raise _cut(path, size, needed)
    return Header(
        path,
        schema,
        compresses_integers=version != "2.0",
        raw_pages=raw_pages,
        blob_pages=blob_pages,
        count=max((page.end_row_id for page in pages), default=0),
        index_fields=tuple(field.index_field for field in layout.index_fields or []),
        # Siblings are only ever looked for in the same folder.
        shard_names=tuple(re.split(r"[/\\]", name)[-1] for name in layout.shard_addresses),
        shard_index=layout.shard_id,
    )


def _parsed_json(path: Path, size: int) -> dict[str, Any]:
    if not is_mindrecord(path):
        raise FeedlineError(f"{path} {_what_else(path, size)}")
    length = int.from_bytes(read_file(path, 0, LENGTH_BYTES), "little")
    if length > _MOST_HEADER_BYTES:
        raise _damaged(path, f"it claims {length:,} bytes")
    if LENGTH_BYTES + length > size:
        raise _cut(path, size, LENGTH_BYTES + length)
    text = read_file(path, LENGTH_BYTES, length).decode(errors="replace")
    return parse_json(text, f"The MindRecord header of {path}")


def _what_else(path: Path, size: int) -> str:
    """Why a file has no header."""
    start = read_file(path, 0, _START_BYTES)
    if read_file(path, max(size - len(_ENCRYPTED_END), 0), len(_ENCRYPTED_END)) == _ENCRYPTED_END:
        return "is encrypted. Read it in MindSpore with its key, and write it again without one."
    if start.startswith(b"SQLite format 3"):
        return "is only an index. Name the MindRecord file beside it."
    if size < _START_BYTES:
        return f"has only {size} bytes, so it is cut short or was never written. Copy it again."
    if not any(start):
        return "has no header yet. MindSpore writes that last, in FileWriter.commit()."
    return "is no MindRecord file: it does not begin with the header of one."


def _checked_schema(schemas: object, path: Path) -> Schema:
    if not isinstance(schemas, list) or len(schemas) != 1:
        raise _obsolete(path, "has an obsolete schema: it is not a list of one")
    try:
        schema = Schema.model_validate(schemas[0])
    except ValidationError as error:
        raise _obsolete(path, f"has an obsolete schema ({_first_mistake(error)})") from None
    blobs = {
        name for name, column in schema.columns.items() if column.shape or column.type == "bytes"
    }
    unfit = sorted(blobs.symmetric_difference(schema.blob_fields))
    unfit += [name for name, column in schema.columns.items() if column.shape.count(-1) > 1]
    if unfit or len(blobs) < len(schema.blob_fields):
        names = printable(listing(unfit or schema.blob_fields))
        raise _obsolete(path, f"has an obsolete schema (its blobs and shapes disagree: {names})")
    return schema


def _byte_ranges(pages: list[_Page], page_type: str, layout: _Layout) -> tuple[range, ...]:
    ranges = []
    for page in pages:
        if page.page_type == page_type and page.page_size:
            start = layout.header_size + page.page_id * layout.page_size
            ranges.append(range(start, start + page.page_size))
    return tuple(ranges)


def _first_mistake(error: ValidationError) -> str:
    mistake = error.errors()[0]
    place = ".".join(map(str, mistake["loc"]))[:100]
    found = "missing" if mistake["type"] == "missing" else str(mistake["input"])[:40]
    return printable(f"{place} is {found}")


def _obsolete(path: Path, problem: str) -> FeedlineError:
    return FeedlineError(
        f"{path} {problem}. MindRecord {' and '.join(_VERSIONS)} are read, with fields of int32, "
        "int64, float32, float64, string or bytes. Write the data again with a current MindSpore."
    )


def _damaged(path: Path, problem: str) -> FeedlineError:
    return FeedlineError(f"The MindRecord header of {path} is damaged: {problem}.")


def _cut(path: Path, size: int, needed: int) -> FeedlineError:
    return FeedlineError(
        f"{path} is cut short: it has {size:,} bytes, and its header needs {needed:,}. "
        "Copy it again."
    )
