"""From the names in a COCO file to the images on disk."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from feedline.data.formats.images.names import is_list_folder, mask_marks
from feedline.data.formats.lists.listed_paths import ImageIndex, SearchedPaths
from feedline.errors import FeedlineError, printable
from feedline.files.locating import as_stored
from feedline.files.names.parts import part_in
from feedline.files.survey import subfolders
from feedline.files.system import is_file, is_folder, look_ahead, real_path

_IMAGE_FOLDERS = ("images", "data")
_NAMES_TRIED = 24
#: Of another machine's path, at most so many names at the end are looked for here.
_LONGEST_ENDING = 4


class _Way(NamedTuple):
    folder: str
    #: How many names count at the end of a written path. With 0, all do.
    ending: int

    def path_of(self, name: str) -> str:
        kept = "/".join(name.split("/")[-self.ending :]) if self.ending else name
        return as_stored(os.path.join(self.folder, kept))  # noqa: PTH118 (faster)


def image_paths(
    file: Path, written: Sequence[str], part: str | None, root: Path | None
) -> list[str]:
    """`root` is `dataset.root`. An image that is missing keeps the path at which it should be."""
    names = [name.replace("\\", "/") for name in written]
    choices = [_near(file)]
    if root:
        # Each part may number its images from 1, so another part's folder is the last resort.
        is_another_parts = part is not None and part_in(root.name) not in (None, part)
        choices = [*choices, [root]] if is_another_parts else [[root], *choices]
    for starts in choices:
        if paths := _paths_from(starts, names, file, part):
            _refuse_shared_files(names, paths, file)
            return paths
    raise FeedlineError(
        f"None of the images in {file} is in {root or choices[0][-1]} or below it. The first is "
        f"{printable(written[0])}. Say where they are with dataset.root."
    )


def _paths_from(starts: list[Path], names: list[str], file: Path, part: str | None) -> list[str]:
    """Empty if not one image is there."""
    folders = [folder for start in starts for folder in _folders(start, file, part)]
    way = _best_way(folders, names[:: len(names) // _NAMES_TRIED + 1])
    paths = list(map(way.path_of, names))
    are_there = map(is_file, look_ahead(paths))
    missing = {place: names[place] for place, is_there in enumerate(are_there) if not is_there}
    found = _search(starts[-1], part, missing)
    if len(missing) == len(paths) and not found:
        return []
    return [found.get(place, path) for place, path in enumerate(paths)]


def _near(file: Path) -> list[Path]:
    """The file's folder and, if that is like annotations/ or annotations/train/, the data set's."""
    folder = file.parent
    if part_in(real_path(folder).name) and is_list_folder(real_path(_above(folder)).name):
        return [folder, _above(_above(folder))]
    return [folder, _above(folder)] if is_list_folder(real_path(folder).name) else [folder]


def _above(folder: Path) -> Path:
    return real_path(folder).parent if folder.name in ("", "..") else folder.parent


def _folders(start: Path, file: Path, part: str | None) -> Iterator[Path]:
    """Those that are named like the file come first, as train2017 is for instances_train2017."""
    holders = [start, *(start / name for name in _IMAGE_FOLDERS if is_folder(start / name))]
    stem = file.name.partition(".")[0].casefold()
    inner = [holder / name for holder in holders for name in subfolders(holder)]
    own = [folder for folder in inner if f"_{stem}".endswith(f"_{folder.name.casefold()}")]
    own += [folder for folder in inner if part and part_in(folder.name) == part]
    for folder in own:
        yield from (folder, *(folder / name for name in _IMAGE_FOLDERS))
    yield from holders
    # A file in train/ may write its names from the folder above, as train/1.jpg.
    if part and part_in(start.name) == part:
        yield _above(start)


def _best_way(folders: Sequence[Path], names: Sequence[str]) -> _Way:
    """The first of those that lead to the most files."""
    longest = min(max(name.count("/") for name in names), _LONGEST_ENDING)
    endings = (0, *range(longest, 0, -1))
    ways = [
        _Way(str(folder), ending) for ending in endings for folder in filter(is_folder, folders)
    ]
    return max(ways, key=lambda way: sum(is_file(way.path_of(name)) for name in names))


def _search(folder: Path, part: str | None, names: dict[int, str]) -> dict[int, str]:
    """The paths of those that lie anywhere below the folder."""
    search = SearchedPaths(ImageIndex.of_some(folder), None, part)
    # All files are listed only if a quick look is promising, since the folder may be a home folder.
    if not any(map(search.has_file, names.values())):
        return {}
    search = search.for_all_lines()
    paths = {place: search.complete(name) for place, name in names.items()}
    return {
        place: path
        for place, path in paths.items()
        if is_file(path) and not _is_a_mask(path.removeprefix(str(folder)), names[place])
    }


def _is_a_mask(found: str, written: str) -> bool:
    """A mask often has its image's name."""
    return mask_marks(found) > mask_marks(written)


def _refuse_shared_files(names: Sequence[str], paths: Sequence[str], file: Path) -> None:
    name_of: dict[str, str] = {}
    for name, path in zip(names, paths, strict=True):
        if (earlier := name_of.setdefault(path, name)) != name:
            raise FeedlineError(
                f"{file} lists {printable(earlier)} and {printable(name)}, but only "
                f"{printable(path)} fits them. Say where their folders are with dataset.root."
            )
