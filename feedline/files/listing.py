"""Finding the user's files: parts, globs and folders, without the clutter."""

import glob
import logging
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from feedline.errors import FeedlineError, listing, suggestion

log = logging.getLogger(__name__)
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}
_PART_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "eval", "dev"),
    "test": ("test", "testing"),
}


def find_parts(path: str | None, val_path: str | None, test_path: str | None) -> dict[str, Path]:
    if path is None:
        raise FeedlineError("dataset.path is not set. Name your data: dataset.path=YOUR_DATA")
    root = existing(path, "dataset.path")
    parts = _parts_inside(root) or {"train": root}
    for part, given in (("val", val_path), ("test", test_path)):
        if given is not None:
            parts[part] = existing(given, f"dataset.{part}_path")
    return {part: parts[part] for part in _PART_NAMES if part in parts}


def existing(text: str, key: str) -> Path:
    """The path, which must exist or be a glob that matches."""
    path = Path(text).expanduser()
    if text and (path.exists() or _matches(path)):
        return path
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    raise FeedlineError(
        f"{key}: {path.absolute() if text else 'an empty path'} does not exist."
        + (suggestion(path.name, beside) or " A relative path starts from the working directory.")
    )


def part_named(name: str) -> str | None:
    """`train`, `val` or `test`, for any of their usual spellings."""
    word = name.casefold().removeprefix("split-")
    return next((part for part, names in _PART_NAMES.items() if word in names), None)


def list_files(path: Path, suffixes: Collection[str] = ()) -> list[Path]:
    """A file, a glob's matches, or a folder's files: those with `suffixes`, if it has any."""
    files: list[Path] = []
    for match in [path] if path.exists() else _matches(path):
        if not match.is_dir():
            files.append(match)
            continue
        found = [Path(file) for file in walk(match) if not _is_bookkeeping(Path(file))]
        files += [file for file in found if _has_suffix(file, suffixes)] or found
    if not files:
        raise FeedlineError(f"{path} holds no files.")
    return sorted(files, key=lambda file: natural(file.as_posix()))


def files_by_part(paths: dict[str, Path], suffixes: Collection[str]) -> dict[str, list[Path]]:
    """Each part's files. In a folder, a name such as `x_train.csv` tells the part."""
    files = {part: list_files(path, suffixes) for part, path in paths.items()}
    if paths["train"].is_file():
        return files
    taken = {file.resolve() for part in files.keys() - {"train"} for file in files[part]}
    pooled = [file for file in files.pop("train") if file.resolve() not in taken]
    if not pooled:
        raise FeedlineError(
            f"All files in {paths['train']} are in the validation or the test part."
        )
    named: dict[str, list[Path]] = {}
    for file in pooled:
        named.setdefault(part_in(file.name), []).append(file)
    unnamed = named.pop("", [])
    if (
        not paths["train"].is_dir()
        or not named.keys() - {"train"}
        or not ("train" in named or unnamed)
    ):
        return files | {"train": pooled}
    files = {"train": unnamed} | named | files
    found = "; ".join(
        f"{part}: {listing([one.name for one in some], 3)}" for part, some in files.items()
    )
    log.info(f"Parts, by the names of the files: {found}")
    if left_out := [
        file.name for file in pooled if not any(file in some for some in files.values())
    ]:
        log.warning(
            f"These files in {paths['train']} are in no part, and are left out: "
            f"{listing(left_out)}."
        )
    return files


def part_in(name: str) -> str:
    """The part that a word in this name stands for; empty if none does."""
    words = re.split(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", name)
    return next(filter(None, map(part_named, words)), "")


def walk(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file below `folder`, in an order that no file system changes. Links are followed."""
    real = os.path.realpath(folder)
    if any(Path(outer).is_relative_to(real) for outer in above):
        return  # A link back up the tree.
    for entry in entries(folder):
        if is_folder(entry):
            yield from walk(entry.path, (*above, real))
        else:
            yield entry.path


def entries(folder: str | Path) -> list[os.DirEntry]:
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not _is_clutter(entry.name)]
    except OSError as error:
        raise FeedlineError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: entry.name)


def is_folder(entry: os.DirEntry) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # A link that leads to itself.


def natural(name: str) -> list:
    """A sort key that puts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", name)
    return [(int(piece), piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _parts_inside(root: Path) -> dict[str, Path]:
    folders = (
        [Path(entry.path) for entry in entries(root) if is_folder(entry)] if root.is_dir() else []
    )
    named = [(part, folder) for folder in folders if (part := _part_of(folder))]
    parts = dict(named)
    # Among other folders, one named train is a class: cars, planes and trains.
    if "train" not in parts or (len(parts) == 1 and len(folders) > 1):
        return {}
    if len(named) > len(parts):
        raise FeedlineError(
            f"{root} holds {listing([folder.name for _, folder in named])}. "
            "Choose among them with dataset.path, dataset.val_path and dataset.test_path."
        )
    return parts


def _part_of(folder: Path) -> str | None:
    # seg_train is a part if it holds class folders. test_tube, which holds images, is a class.
    loosely = part_in(folder.name)
    has_folders = loosely and any(map(is_folder, entries(folder)))
    return part_named(folder.name) or (loosely if has_folders else None)


def _matches(pattern: Path) -> list[Path]:
    found = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207 (may be absolute)
    return [path for path in found if not _is_clutter(path.name)]


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in _CLUTTER


def _is_bookkeeping(file: Path) -> bool:
    is_backup = file.name.endswith(("~", ".bak", ".orig", ".tmp"))
    return is_backup or file.name.startswith("_") or file.stem.casefold() in ("readme", "license")


def _has_suffix(file: Path, suffixes: Collection[str]) -> bool:
    return any(suffix in file.name.casefold() for suffix in suffixes)
