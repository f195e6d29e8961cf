"""Groups a shard's members into samples, by the rule of the `webdataset` package.

A member's key is its path up to the first dot in its file name. The rest is its suffix.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from feedline.data.formats.records.tar.members import BrokenShard, Member, read_members
from feedline.errors import FeedlineError, listing, printable

REPACK = "Pack the files in the order of their names: tar --sort=name"
# The package keeps its own data under names such as __meta__, which __MACOSX/ resembles.
_HIDDEN_FOLDER = re.compile(r"__[^/]*__/|(.*/)?(__MACOSX|\.[^./][^/]*)/")
_CLUTTER = {("Thumbs", "db"), ("desktop", "ini")}
_REMARK = re.compile(r"(?i)(.*/)?(readme|licen[cs]e)")
_MOST_MEMBERS = 4096
#: Members that lie apart show among a shard's first keys, and keeping all would fill the memory.
_KEYS_REMEMBERED = 2**14


@dataclass(slots=True)
class TarSample:
    path: Path
    key: str
    #: The content for each suffix, which is in lower case.
    members: dict[str, bytes] = field(default_factory=dict)
    #: Why it cannot be read, as a whole message.
    damage: str | None = None
    #: Whether it stands for the rest of a shard that is cut or broken.
    is_the_rest: bool = False

    def __str__(self) -> str:
        return f"{self.path}, sample {printable(self.key)}"


def read_samples(path: Path, max_bytes: int) -> Iterator[TarSample]:
    """A last, damaged sample stands for all that follows where the shard is cut or broken."""
    suffixes_of_key: dict[str, tuple[str, ...]] = {}
    for sample in _grouped(read_members(path, max_bytes), path, max_bytes):
        if len(sample.members) == 1 and _REMARK.fullmatch(sample.key) and not sample.damage:
            continue
        earlier = suffixes_of_key.get(sample.key)
        if earlier and sample.members.keys().isdisjoint(earlier) and not sample.damage:
            raise FeedlineError(
                f"{sample}: its members are not next to each other. {listing([*sample.members])} "
                f"comes apart from {listing(earlier)}. {REPACK}"
            )
        if len(suffixes_of_key) < _KEYS_REMEMBERED:
            suffixes_of_key[sample.key] = tuple(sample.members)
        yield sample


def key_and_suffix(name: str) -> tuple[str, str] | None:
    """None for a member that belongs to no sample."""
    folder, slash, file_name = name.removeprefix("./").rpartition("/")
    stem, _, suffix = file_name.partition(".")
    if not (stem and suffix) or (stem, suffix) in _CLUTTER:
        return None
    if slash and _HIDDEN_FOLDER.match(folder + slash):
        return None
    return folder + slash + stem, suffix.lower()


def _grouped(members: Iterable[Member], path: Path, max_bytes: int) -> Iterator[TarSample]:
    previous = sample = TarSample(path, "")
    size = 0
    try:
        for name, content in members:
            if (parts := key_and_suffix(name)) is None:
                continue
            key, suffix = parts
            is_repeated = key == sample.key and suffix in sample.members
            # If its first member comes again, a second sample has the same key.
            if key != sample.key or (is_repeated and suffix == next(iter(sample.members))):
                if sample.members:
                    yield sample
                previous, sample, size = sample, TarSample(path, key), 0
            elif is_repeated:
                sample.damage = f"{sample} has {printable(suffix)} twice."
            if content is None:
                sample.damage = (
                    f"{sample}: {printable(suffix)} is a link or a sparse file. Pack its content: "
                    "tar --dereference --hard-dereference"
                )
                content = b""
            sample.members[suffix] = content
            size += len(content)
            if size > max_bytes or len(sample.members) > _MOST_MEMBERS:
                raise FeedlineError(
                    f"{sample} has more than {_MOST_MEMBERS:,} members, or more bytes than "
                    f"dataset.max_record_bytes={max_bytes}. A key ends at the first dot of a "
                    "file's name, so all names that begin alike make one sample."
                )
    except BrokenShard as broken:
        yield from _before_the_break(previous, sample, str(broken))
    else:
        if sample.members:
            yield sample


def _before_the_break(previous: TarSample, last: TarSample, problem: str) -> Iterator[TarSample]:
    """The last sample is whole only if it has all that the one before it had."""
    place = f" at sample {printable(last.key)}" if last.members else ""
    if previous.members and last.members.keys() >= previous.members.keys():
        yield last
        place, last = f" after sample {printable(last.key)}", TarSample(last.path, "")
    last.is_the_rest = True
    last.damage = (
        f"{last.path} {problem}{place}, so all of its further samples are lost. Copy it again."
    )
    yield last
