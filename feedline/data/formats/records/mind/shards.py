"""Which MindRecord files a path stands for. Each header lists all shards of its set."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from feedline.config.schema import DatasetConfig
from feedline.data.formats.records.mind.header import Header, is_mindrecord, read_header
from feedline.errors import FeedlineError, listing, printable
from feedline.files.listing import data_path, list_files, list_folder
from feedline.files.names.parts import part_in
from feedline.files.survey import survey
from feedline.files.system import is_file, is_folder, real_path

#: Cifar10ToMR adds `_test` to the name that it is given.
_SHARD_NAME = re.compile(r"(?i).*\.mindrecord(_[a-z]+)?[_-]?\d*")
_LEVELS_LOOKED_IN = 3
_FILES_LOOKED_AT = 8
_MOST_FILES_OPENED = 64


class Shards(NamedTuple):
    #: The files of each part.
    parts: dict[str, list[Header]]
    notes: list[str]


def holds_mindrecord(config: DatasetConfig) -> bool:
    """Whether the file, glob or folder at `config.path` has any, from a quick look."""
    path = data_path(config.path)
    if is_folder(path):
        return any(map(_is_shard, islice(_likely_files(path), _MOST_FILES_OPENED)))
    return any(_is_shard(_without_db(file)) for file in list_files(path)[:_FILES_LOOKED_AT])


def find_shards(config: DatasetConfig) -> Shards:
    """A file stands for its whole set, a folder for its whole sets, and a glob for its matches."""
    paths = config.paths()
    named = {part: _shards_at(path) for part, path in paths.items()}
    parts = dict(named)
    for part in (part for part, path in paths.items() if is_file(path)):
        whole_set = _whole_set(named[part][0])
        others = _files(whole_set) - _files(named[part])
        # A held-out part gets only the shard that it names, if that divides a set with another.
        is_divided = any(
            _files(headers) & others and _files(headers) <= _files(whole_set)
            for headers in named.values()
        )
        if part == "train" or not is_divided:
            parts[part] = whole_set
    everything = [header for headers in parts.values() for header in headers]
    for part, path in paths.items():
        if is_file(path) or is_folder(path):
            _check_whole(parts[part], everything)
    held_out = _files([header for part in parts.keys() - {"train"} for header in parts[part]])
    remaining = [header for header in parts["train"] if real_path(header.path) not in held_out]
    if not remaining and not is_file(paths["train"]):
        raise FeedlineError(f"All of {paths['train']} is in the validation or the test part.")
    parts["train"] = remaining or parts["train"]
    notes = [
        f"{path} stands for {len(parts[part])} shards of its set: {_names(parts[part])}"
        for part, path in paths.items()
        if is_file(path) and len(parts[part]) > 1
    ]
    if is_folder(paths["train"]):
        by_name, notes_on_names = _parts_by_name(parts.pop("train"))
        return Shards(by_name | parts, notes + notes_on_names)
    return Shards(parts, notes)


def _files(headers: Sequence[Header]) -> set[Path]:
    return {real_path(header.path) for header in headers}


def _likely_files(folder: Path) -> Iterator[Path]:
    for folders, names in survey(folder, _LEVELS_LOOKED_IN):
        indexed = {name.removesuffix(".db") for name in names if name.endswith(".db")}
        likely = [name for name in names if name in indexed or _SHARD_NAME.fullmatch(name)]
        without_suffix = [name for name in names if "." not in name]
        for name in (likely or without_suffix or names[:1])[:_FILES_LOOKED_AT]:
            yield folder.joinpath(*folders, name)


def _is_shard(path: Path) -> bool:
    """The name is enough, so that a file that is encrypted or empty is reported as that."""
    return bool(_SHARD_NAME.fullmatch(path.name)) or is_mindrecord(path)


def _without_db(path: Path) -> Path:
    """The shard that an index belongs to, if that lies beside it."""
    is_index = path.suffix == ".db" and is_file(path.with_suffix(""))
    return path.with_suffix("") if is_index else path


def _shards_at(path: Path) -> list[Header]:
    if is_file(path):
        return [read_header(_without_db(path))]
    shards = [file for file in list_files(path) if file.suffix != ".db" and _is_shard(file)]
    if not shards:
        raise FeedlineError(f"{path} holds no MindRecord files.")
    return list(map(read_header, shards))


def _are_siblings(one: Header, other: Header) -> bool:
    """Whether they can be two shards of one set. Other sets may have had the same names."""
    return (
        one.shard_index != other.shard_index
        and one.shard_names == other.shard_names
        and one.schema == other.schema
    )


def _named_part(header: Header) -> str | None:
    """It tells apart sets that were written under one name, and were then renamed."""
    return part_in(header.path.name)


def _whole_set(named: Header) -> list[Header]:
    """Its siblings under their usual names or, if they were renamed, by their headers."""
    found = {named.shard_index: named}
    indices = [index for index in range(len(named.shard_names)) if index != named.shard_index]
    for index in indices:
        path = named.path.parent / _expected_name(named, index)
        if is_file(str(path)):
            header = read_header(path)
            if header.shard_index == index and _are_siblings(named, header):
                found[index] = header
    if len(found) <= len(indices):
        found = _renamed_siblings(named) | found
    return [found[index] for index in sorted(found)]


def _expected_name(named: Header, index: int) -> str:
    """If this shard was renamed but kept its number, the others probably were renamed alike."""
    written = named.shard_names[index]
    numbers = [re.search(r"\d+$", name) for name in (named.shard_names[named.shard_index], written)]
    if numbers[0] and numbers[1] and named.path.name.endswith(numbers[0][0]):
        return named.path.name.removesuffix(numbers[0][0]) + numbers[1][0]
    return written


def _renamed_siblings(named: Header) -> dict[int, Header]:
    """None are taken if the folder has two files for one place, and so more than one set."""
    siblings: dict[int, Header] = {}
    set_of_named = (named.shard_names, _named_part(named))
    for name in list_folder(named.path.parent).files:
        path = named.path.parent / name
        with suppress(FeedlineError):  # A file that nobody named must not stop the run.
            if path != named.path and is_mindrecord(path):
                header = read_header(path)
                if (header.shard_names, _named_part(header)) != set_of_named:
                    continue
                if header.shard_index in (*siblings, named.shard_index):
                    return {}
                if _are_siblings(named, header):
                    siblings[header.shard_index] = header
    return siblings


def _check_whole(headers: Sequence[Header], everything: Sequence[Header]) -> None:
    """A shard that was moved into another part is not missing."""
    first_of_set = {header.shard_names: header for header in reversed(headers)}
    for names, header in first_of_set.items():
        missing = _missing_indices(names, headers) if len(names) > 1 else []
        if missing and _missing_indices(names, everything):
            missing_names = [_expected_name(header, index) for index in missing]
            raise FeedlineError(
                f"{header.path} is one of {len(names)} shards, and {len(missing)} of them cannot "
                f"be found: {printable(listing(missing_names))}. To read only those that are "
                "there, name them with a glob, such as 'dataset.path=data/*.mindrecord*'."
            )


def _missing_indices(names: tuple[str, ...], headers: Sequence[Header]) -> list[int]:
    """Several sets may have the same names, so each index must occur equally often."""
    index_of = {real_path(it.path): it.shard_index for it in headers if it.shard_names == names}
    counts = Counter(index_of.values())
    most = max(counts.values())
    return [index for index in range(len(names)) if counts[index] < most]


def _parts_by_name(headers: list[Header]) -> tuple[dict[str, list[Header]], list[str]]:
    """Such as `mnist_train.mindrecord` beside `mnist_test.mindrecord`, with notes that say so."""
    by_part: dict[str | None, list[Header]] = {}
    for header in headers:
        by_part.setdefault(_named_part(header), []).append(header)
    # Files whose names say nothing are trained on only if no file is named for training.
    unnamed = by_part.pop(None, [])
    parts = {"train": unnamed} | {str(part): files for part, files in by_part.items()}
    if not parts["train"] or len(parts) == 1:
        return {"train": headers}, []
    summary = "; ".join(f"{part}: {_names(files)}" for part, files in parts.items())
    notes = [f"Parts, by the names of the files: {summary}"]
    if unnamed and "train" in by_part:
        notes.append(f"In no part, and left out: {_names(unnamed)}.")
    return parts, notes


def _names(headers: Sequence[Header]) -> str:
    return listing([header.path.name for header in headers], 3)
