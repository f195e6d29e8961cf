"""Tells shards of samples from tar files that hold a packed folder, by their first members."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import groupby, islice
from pathlib import Path

from feedline.data.formats.records.tar.contents import MemberKind, member_kind
from feedline.data.formats.records.tar.members import read_members
from feedline.data.formats.records.tar.samples import key_and_suffix
from feedline.errors import FeedlineError
from feedline.files.listing import list_files
from feedline.files.names.parts import part_named
from feedline.files.survey import survey
from feedline.files.system import is_file, is_folder

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_MEMBERS_LOOKED_AT = 200
_BYTES_LOOKED_AT = 2**25
_SHARDS_LOOKED_AT = 3
_LEVELS_LOOKED_IN = 2
_YOLO_LINES = re.compile(rb"\s*(\d+([ \t]+[-\d.e]+){4,}\s*)?")
_NAMES_A_LABEL = re.compile(rb'(?i)"[^"]{0,40}(label|class|target|cls)[^"]{0,40}"\s*:')
#: A key, a suffix, and the start of the content.
_Glimpse = tuple[str, str, bytes]


def is_shard_name(name: str) -> bool:
    return name.lower().endswith(SHARD_SUFFIXES)


def holds_shards(path: Path) -> bool:
    """Whether the file, folder, glob or brace pattern has samples as WebDataset lays them out."""
    shards = list(islice(_named_as_shards(path), _SHARDS_LOOKED_AT))
    is_alone = is_file(path)
    return any(_are_samples(_first_members(shard), is_alone=is_alone) for shard in shards)


def _named_as_shards(path: Path) -> Iterator[Path]:
    if not is_folder(path):
        return (file for file in list_files(path) if is_shard_name(file.name))
    return (
        path.joinpath(*folders, name)
        for folders, files in survey(path, _LEVELS_LOOKED_IN)
        for name in filter(is_shard_name, files)
    )


def _first_members(shard: Path) -> list[_Glimpse]:
    glimpses, size = [], 0
    # Damage is left to the format that reads the file.
    with suppress(FeedlineError), closing(read_members(shard, _BYTES_LOOKED_AT)) as members:
        for name, content in islice(members, _MEMBERS_LOOKED_AT):
            if parts := key_and_suffix(name):
                glimpses.append((*parts, (content or b"")[:4096]))
            size += len(content or b"")
            if size > _BYTES_LOOKED_AT:
                break
    return glimpses


def _are_samples(members: list[_Glimpse], *, is_alone: bool) -> bool:
    """A tar file that `is_alone` may as well be a packed folder, so it needs more evidence."""
    # No other layout has these, so they count even if they lie apart from their images.
    if sum(suffix.endswith("cls") for _, suffix, _ in members) > len(members) / 10:
        return True
    samples = [
        [suffix for _, suffix, _ in of_key if member_kind(suffix)]
        for key, of_key in groupby(members, lambda member: member[0])
        if not part_named(key.rpartition("/")[2])
    ]
    if len(samples) < 2 or _are_yolo_labels(members):
        return False
    is_flat = not any("/" in key for key, _, _ in members)
    if sum(len(suffixes) > 1 for suffixes in samples) <= len(samples) / 2:
        return is_flat and not is_alone and all(samples)
    # Class folders may have a caption or a description beside each image.
    is_nested = any(key.count("/") > 1 for key, _, _ in members)
    has_folders = len({key.rpartition("/")[0] for key, _, _ in members}) > 1
    may_be_classes = is_alone and (is_nested or has_folders)
    return not may_be_classes or any(map(_is_a_target, members))


def _are_yolo_labels(members: list[_Glimpse]) -> bool:
    texts = [start for _, suffix, start in members if suffix == "txt"]
    boxes = sum(bool(_YOLO_LINES.fullmatch(text.lstrip().partition(b"\n")[0])) for text in texts)
    return boxes > len(texts) / 2


def _is_a_target(member: _Glimpse) -> bool:
    _, suffix, start = member
    if member_kind(suffix) is MemberKind.JSON:
        return bool(_NAMES_A_LABEL.search(start))
    return "." in suffix or member_kind(suffix) in (
        MemberKind.LABEL,
        MemberKind.ARRAY,
        MemberKind.PICKLE,
    )
