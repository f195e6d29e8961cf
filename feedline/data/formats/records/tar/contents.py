"""What a sample's members hold, as the features that a TFRecord would have.

Beside `bytes`, `int` and `float`, a feature may have one of the types below, with one value.
"""

import io
import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.infer.features import Example
from feedline.data.formats.infer.values import NUMERIC_KINDS, as_array
from feedline.data.formats.records.tar.samples import TarSample
from feedline.errors import DamagedSample, FeedlineError, first_line, printable
from feedline.files.json_text import parse_json

IMAGE, ARRAY, LABELS = "image", "array", "labels"
#: An empty list, which may be one of labels or one of numbers.
EMPTY = "empty"
#: A pickle, or anything else that no field can be made of.
UNREAD = "unread"
Feature = tuple[str, Any]

_INTEGER = re.compile(rb"-?\d{1,18}")
_FRACTION = re.compile(rb"-?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?|nan")
_ZIP_MAGIC = b"PK\x03\x04"
_UTF8_MARK = b"\xef\xbb\xbf"


class MemberKind(Enum):
    """What a member holds, with the extensions that say so."""

    IMAGE = (*(extension[1:] for extension in EXTENSIONS), "img", "image")
    LABEL = ("cls", "cls2", "class", "label", "count", "index", "inx", "id")
    TEXT = ("txt", "text", "transcript", "caption")
    JSON = ("json", "jsn")
    ARRAY = ("npy", "npz", "pth", "pt")
    PICKLE = ("pyd", "pkl", "pickle")


@lru_cache(1024)
def member_kind(suffix: str) -> MemberKind | None:
    """By its last part, so that `seg.png` is an image."""
    extension = suffix.rpartition(".")[2]
    return next((kind for kind in MemberKind if extension in kind.value), None)


def features_of(sample: TarSample, suffixes: Iterable[str], config: DatasetConfig) -> Example:
    """Of those of these members that the sample has."""
    example: Example = {}
    for suffix in suffixes:
        content = sample.members.get(suffix)
        if content is None:
            continue
        kind = member_kind(suffix)
        if kind is MemberKind.IMAGE:
            example[suffix] = IMAGE, (content,)
        elif kind is MemberKind.LABEL:
            example[suffix] = _label(content.removeprefix(_UTF8_MARK).strip())
        elif kind is MemberKind.TEXT:
            example[suffix] = "bytes", (content.removeprefix(_UTF8_MARK).rstrip(b"\r\n"),)
        elif kind is MemberKind.JSON:
            example.update(_json_features(sample, suffix, config.encoding))
        elif kind is MemberKind.ARRAY:
            example.update(_array_features(sample, suffix, config.max_record_bytes))
        else:
            example[suffix] = UNREAD, (None,)
    return example


def _label(text: bytes) -> Feature:
    if _INTEGER.fullmatch(text):
        return "int", (int(text),)
    if _FRACTION.fullmatch(text):
        return "float", (float(text),)
    return ("bytes", (text,)) if text else (EMPTY, ())


def _json_features(sample: TarSample, suffix: str, encoding: str) -> Iterator[tuple[str, Feature]]:
    """The keys of `json` stand alone, unless a member has that name. Others follow the suffix."""
    try:
        parsed = parse_json(sample.members[suffix].decode("utf-8-sig"), printable(suffix))
    except UnicodeError:
        raise DamagedSample(f"{sample}: {printable(suffix)} is not UTF-8 text.") from None
    except FeedlineError as error:
        raise DamagedSample(f"{sample}: {error}") from None
    for name, value in _leaves(suffix, parsed):
        key = name.removeprefix("json.") if suffix == "json" else name
        yield (name if key in sample.members else key), _json_feature(value, encoding)


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{name}.{key}", inner)
    elif value is not None:
        yield name, value


def _json_feature(value: object, encoding: str) -> Feature:
    if isinstance(value, bool):
        return "bytes", (str(value).lower().encode(),)
    if isinstance(value, float):
        return "float", (value,)
    if isinstance(value, int) and abs(value) < 2**63:
        return "int", (value,)
    if not isinstance(value, list):
        return "bytes", (str(value).encode(encoding, "backslashreplace"),)
    if not value:
        return EMPTY, ()
    if all(isinstance(item, str) for item in value):
        return LABELS, (value,)
    # NumPy would pad every text among the numbers to the longest.
    if not _has_only_numbers(value):
        return UNREAD, (None,)
    try:
        return _array_feature(np.array(value), keeps_axes=True)
    except ValueError:
        return UNREAD, (None,)  # Its items differ in shape.


def _has_only_numbers(items: list[Any]) -> bool:
    if isinstance(items[0], list):
        return all(isinstance(item, list) and item and _has_only_numbers(item) for item in items)
    return {int, float, bool}.issuperset(map(type, items))


def _array_feature(array: object, *, keeps_axes: bool = False) -> Feature:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in NUMERIC_KINDS:
        return UNREAD, (None,)
    if array.size == 1 and not keeps_axes:
        is_float = array.dtype.kind == "f"
        return ("float", (array.item(),)) if is_float else ("int", (int(array.item()),))
    return ARRAY, (array,)


def _array_features(sample: TarSample, suffix: str, max_bytes: int) -> list[tuple[str, Feature]]:
    try:
        loaded = _load_arrays(sample.members[suffix], suffix, max_bytes)
    except Exception as error:
        # Between them, the libraries raise nearly every kind of error for a damaged file.
        reason = first_line(error).split(". ")[0].rstrip(".")[:200]
        raise DamagedSample(f"{sample}: {printable(suffix)} cannot be read: {reason}.") from None
    return [(name, _array_feature(array)) for name, array in _leaves(suffix, loaded)]


def _load_arrays(content: bytes, suffix: str, max_bytes: int) -> object:
    """An array, or a dict of them."""
    if suffix.endswith("npy"):
        return _load_npy(content)
    if not content.startswith(_ZIP_MAGIC):
        raise ValueError("it is not the zip archive that NumPy and torch write")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        is_plain = all(entry.compress_type <= zipfile.ZIP_DEFLATED for entry in entries)
        if not is_plain or sum(entry.file_size for entry in entries) > max_bytes:
            raise ValueError(f"it may unpack to more than dataset.max_record_bytes={max_bytes}")
        if suffix.endswith("npz"):
            return {
                entry.filename.removesuffix(".npy"): _load_npy(archive.read(entry))
                for entry in entries
            }
    return _load_tensors(content, max_bytes)


def _load_tensors(content: bytes, max_bytes: int) -> object:
    try:
        loaded = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:
        raise ValueError("it is damaged, or holds objects, which are never unpickled") from None
    named = loaded if isinstance(loaded, dict) else {None: loaded}
    tensors = {
        name: value
        for name, value in named.items()
        if isinstance(value, torch.Tensor) and value.layout == torch.strided
    }
    # An expanded tensor can be far larger than its file.
    if sum(tensor.nbytes for tensor in tensors.values()) > max_bytes:
        raise ValueError(f"it holds more than dataset.max_record_bytes={max_bytes}")
    arrays = {name: as_array(tensor) for name, tensor in tensors.items()}
    return arrays.get(None, arrays) if arrays else UNREAD


def _load_npy(content: bytes) -> object:
    """Unlike `np.load`, it takes no memory on the header's word, and parses a header only once."""
    length_bytes = 2 if content[6:7] == b"\1" else 4
    start = 8 + length_bytes + int.from_bytes(content[8 : 8 + length_bytes], "little")
    shape, is_fortran, dtype = _npy_header(content[:start])
    if dtype.kind not in NUMERIC_KINDS:
        return UNREAD
    values = np.frombuffer(content, dtype, math.prod(shape), start)
    array = values.reshape(shape, order="F" if is_fortran else "C")
    return array.astype(dtype.newbyteorder("="), order="C")


@lru_cache(256)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = io.BytesIO(header)
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
