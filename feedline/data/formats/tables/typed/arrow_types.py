"""Turns a column of any Arrow type into plain ones: text, numbers, moments, durations or images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.tables.cells import are_image_bytes
from feedline.data.targets.label_forms import LABEL_SEPARATOR
from feedline.errors import FeedlineError
from feedline.files.json_text import MOST_NESTING

#: Longer bytes that are neither text nor an image are left out. These are like a UUID or a hash.
_LONGEST_KEY = 64


class Holds(Enum):
    VALUES = auto()
    IMAGES = auto()
    #: Bytes that are text, and other short ones, which are spelled in hexadecimal.
    TEXT_BYTES = auto()
    KEY_BYTES = auto()
    LABEL_LISTS = auto()
    NOTHING_USABLE = auto()


@dataclass(frozen=True)
class Leaf:
    """A plain column: one of the container's, a member of its structs, or a place in its lists."""

    name: str
    #: The position of the container's column, and the members that lead from it to this one.
    column: int
    members: tuple[str, ...] = ()
    holds: Holds = Holds.VALUES
    #: For lists of numbers: this one's place in them, and their length.
    place: tuple[int, int] | None = None

    @property
    def is_part_of_a_column(self) -> bool:
        return bool(self.members or self.place)

    def read(self, array: pa.Array, source: object) -> pa.Array:
        """From the container's column. `source` names the table in a message."""
        array = _unwrapped(array)
        for member in self.members:
            array = _unwrapped(pc.struct_field(array, [member]))
        if self.place:
            return _plain(self._item(array, source))
        if self.holds is Holds.IMAGES:
            return array.cast(pa.large_binary())
        if self.holds is Holds.LABEL_LISTS:
            array = pc.binary_join(array.cast(pa.list_(pa.string())), LABEL_SEPARATOR)
            return self._checked_text(array, source)
        if self.holds in (Holds.TEXT_BYTES, Holds.KEY_BYTES):
            array = pa.array(map(self._spelled, array.to_pylist()), pa.string())
        elif array.type in (pa.string(), pa.large_string(), pa.string_view()):
            array = self._checked_text(array, source)
        return _plain(array)

    def _checked_text(self, texts: pa.Array, source: object) -> pa.Array:
        """Arrow's Parquet reader takes a file's word that its text is UTF-8."""
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            raise FeedlineError(f"{source}: {self.name} holds text that is not UTF-8.") from None
        return texts

    def _item(self, lists: pa.Array, source: object) -> pa.Array:
        assert self.place
        index, length = self.place
        lengths = pc.list_value_length(lists)
        differs = pc.not_equal(lengths, length)
        if pc.any(differs).as_py():
            name = self.name.rpartition(".")[0]
            raise FeedlineError(
                f"{source}: the first lists in {name} have {length} numbers, but a later one has "
                f"{lengths.filter(differs)[0]}. Mend it, or add dataset.drop={name}"
            )
        return pc.list_element(lists, index)

    def _spelled(self, content: bytes | None) -> str | None:
        if content is None:
            return None
        is_text = self.holds is Holds.TEXT_BYTES
        return content.decode(errors="backslashreplace") if is_text else content.hex()


def leaves(column: Leaf, sample: pa.Array) -> Iterator[Leaf]:
    """The plain columns in one of the container's, going by its first rows."""
    sample = _unwrapped(sample).drop_null()
    dtype = sample.type
    if pa.types.is_struct(dtype) and len(column.members) < MOST_NESTING:
        yield from _members(column, sample)
    elif _is_list(dtype):
        yield from _items(column, sample)
    elif pa.types.is_nested(dtype):
        yield replace(column, holds=Holds.NOTHING_USABLE)
    elif _is_bytes(dtype):
        yield replace(column, holds=_held_in(sample.to_pylist()))
    else:
        yield column


def needs_sample(dtype: pa.DataType) -> bool:
    """Whether the type alone does not say which plain columns it gives."""
    if pa.types.is_dictionary(dtype):
        return needs_sample(dtype.value_type)
    return pa.types.is_nested(dtype) or _is_bytes(dtype) or isinstance(dtype, pa.BaseExtensionType)


def _members(column: Leaf, sample: pa.StructArray) -> Iterator[Leaf]:
    names = [member.name for member in sample.type]
    if len(set(names)) < len(names):
        yield replace(column, holds=Holds.NOTHING_USABLE)
    elif set(names) == {"bytes", "path"}:
        # This is how Hugging Face stores a file: its content, or else where it lies.
        member = "bytes" if len(sample.field("bytes").drop_null()) else "path"
        yield from leaves(replace(column, members=(*column.members, member)), sample.field(member))
    else:
        for name in names:
            leaf = replace(column, name=f"{column.name}.{name}", members=(*column.members, name))
            yield from leaves(leaf, sample.field(name))


def _items(column: Leaf, sample: pa.Array) -> Iterator[Leaf]:
    """Lists of numbers that are all as long give a column for each place."""
    dtype = sample.type.value_type
    lengths = pc.unique(pc.list_value_length(sample)).to_pylist()
    is_whole = pa.types.is_integer(dtype)
    is_number = is_whole or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype)
    if is_number and len(lengths) == 1 and lengths[0]:
        for index in range(lengths[0]):
            yield replace(column, name=f"{column.name}.{index}", place=(index, lengths[0]))
    elif is_whole or pa.types.is_string(dtype) or pa.types.is_large_string(dtype):
        yield replace(column, holds=Holds.LABEL_LISTS)
    else:
        yield replace(column, holds=Holds.NOTHING_USABLE)


def _held_in(contents: list[bytes]) -> Holds:
    if are_image_bytes(contents):
        return Holds.IMAGES
    texts = (content.decode(errors="replace") for content in contents)
    if contents and all(text.isprintable() and "\ufffd" not in text for text in texts):
        return Holds.TEXT_BYTES
    is_key = contents and max(map(len, contents)) <= _LONGEST_KEY
    return Holds.KEY_BYTES if is_key else Holds.NOTHING_USABLE


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        return _unwrapped(array.storage)
    if pa.types.is_dictionary(array.type):
        return _unwrapped(array.dictionary_decode())
    if pa.types.is_run_end_encoded(array.type):
        return _unwrapped(pc.run_end_decode(array))
    return array


def _plain(array: pa.Array) -> pa.Array:
    dtype = array.type
    if pa.types.is_float16(dtype):
        return array.cast(pa.float32())
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_duration(dtype):
        return array
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return array.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_null(dtype):
        return array.cast(pa.float64())
    if pa.types.is_boolean(dtype):
        return pc.if_else(array, "True", "False")  # This is how pandas writes them to a CSV.
    if pa.types.is_interval(dtype):
        array = pa.array([item and str(item) for item in array.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(array.cast(pa.string()))


def _is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not (
        pa.types.is_map(dtype)
    )


def _is_bytes(dtype: pa.DataType) -> bool:
    is_varying = pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype)
    return is_varying or pa.types.is_binary_view(dtype) or pa.types.is_fixed_size_binary(dtype)
