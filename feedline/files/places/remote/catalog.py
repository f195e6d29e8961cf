"""What is known of remote files and folders. Each thing is asked once in a run."""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from itertools import islice

from feedline.errors import Refused
from feedline.files.places.remote.client import FOLDER, Info, Listing
from feedline.files.places.remote.connection import MOST_AT_ONCE, ask, for_each, wait_for

#: After so many single names in a folder, a listing is likely the quicker way to the others.
_NAMES_BEFORE_LISTING = 8
#: After so many folders in one, the rest are likely classes, and are listed side by side.
_FOLDERS_BEFORE_ALL = 2
_listings: dict[str, Listing | Refused | None] = {}
#: The answers about single paths. None where nothing is there.
_answers: dict[str, Info | Refused | None] = {}
_names_asked_in: Counter[str] = Counter()
_files_found_in: Counter[str] = Counter()
_folders_listed_in: Counter[str] = Counter()


class _Unasked(Enum):
    UNASKED = auto()


_UNASKED = _Unasked.UNASKED


def forget() -> None:
    for known in (_listings, _answers, _names_asked_in, _files_found_in, _folders_listed_in):
        known.clear()


def listing(folder: str, *, is_glimpse: bool = False) -> dict[str, Info] | None:
    """None where there is no folder. A glimpse ends after the first page."""
    known = _listings.get(folder, _UNASKED)
    if known is _UNASKED or (isinstance(known, Listing) and known.is_cut and not is_glimpse):
        wait_for(for_each(partial(_list, is_glimpse), [folder, *_likely_next(folder)]))
    listed = _listings[folder]
    if isinstance(listed, Refused):
        raise listed
    return listed.entries if listed else None


def _likely_next(folder: str) -> list[str]:
    parent = posixpath.dirname(folder)
    _folders_listed_in[parent] += 1
    siblings = _listings.get(parent)
    if not isinstance(siblings, Listing) or _folders_listed_in[parent] <= _FOLDERS_BEFORE_ALL:
        return []
    paths = (f"{parent}/{name}" for name, info in siblings.entries.items() if info.is_folder)
    later = (path for path in paths if path > folder and path not in _listings)
    return list(islice(later, MOST_AT_ONCE - 1))


async def _list(is_glimpse: bool, folder: str) -> None:
    try:
        _listings[folder] = await ask(
            folder, lambda client, request: client.listing(request, is_glimpse=is_glimpse)
        )
    except FileNotFoundError:
        _listings[folder] = None
    except Refused as refusal:
        _listings[folder] = refusal


def files_after(path: str) -> Iterator[str]:
    """Those of its folder and with its suffix that are known, and have a later name."""
    folder, suffix = posixpath.dirname(path), posixpath.splitext(path)[1]
    listed = _listings.get(folder)
    if isinstance(listed, Listing):
        paths = [f"{folder}/{name}" for name in listed.entries]
    else:
        paths = [known for known in list(_answers) if posixpath.dirname(known) == folder]
    return (other for other in paths if other > path and other.endswith(suffix))


def info(path: str, *, in_full: bool = False) -> Info | None:
    """None where nothing is there. A web page's links have no sizes, so `in_full` asks on."""
    answer = _known(path, in_full)
    while answer is _UNASKED:
        look_up([path], in_full=in_full)
        answer = _known(path, in_full)
    if isinstance(answer, Refused):
        raise answer
    return answer


def look_up(paths: Collection[str], *, in_full: bool) -> None:
    unknown = [path for path in dict.fromkeys(paths) if _known(path, in_full) is _UNASKED]
    for folder, count in Counter(map(posixpath.dirname, unknown)).items():
        _names_asked_in[folder] += count
        is_below_a_host = folder.count("/") > 1
        if _names_asked_in[folder] > _NAMES_BEFORE_LISTING and is_below_a_host:
            # Names that lead nowhere are no reason to page through a folder of any size.
            is_glimpse = _files_found_in[folder] < _NAMES_BEFORE_LISTING
            with suppress(Refused):
                listing(folder, is_glimpse=is_glimpse)
    if unknown := [path for path in unknown if _known(path, in_full) is _UNASKED]:
        wait_for(for_each(_ask_about, unknown))


async def _ask_about(path: str) -> None:
    try:
        _answers[path] = await ask(path, lambda client, request: client.info(request))
        _files_found_in[posixpath.dirname(path)] += 1
    except FileNotFoundError:
        _answers[path] = None
    except Refused as refusal:
        _answers[path] = refusal


def lacks_a_version(path: str) -> bool:
    answer = _answers.get(path)
    return isinstance(answer, Info) and not answer.is_folder and not answer.is_complete


def settle(path: str, measured: Info) -> None:
    """For a file whose server tells no size or no version."""
    _answers[path] = measured


def _known(path: str, in_full: bool) -> Info | Refused | _Unasked | None:
    if path in _answers:
        return _answers[path]
    own_listing = _listings.get(path)
    if isinstance(own_listing, Listing) and own_listing.entries:
        return FOLDER
    folder, name = posixpath.split(path)
    listed = _listings.get(folder)
    if not isinstance(listed, Listing):
        return None if _is_ruled_out(folder) else _UNASKED
    entry = listed.entries.get(name)
    if entry is None:
        return None if listed.names_all else _UNASKED
    return entry if entry.is_folder or entry.size is not None or not in_full else _UNASKED


def _is_ruled_out(folder: str) -> bool:
    """Whether the listing of a folder further up shows that it does not exist."""
    while folder.count("/") > 2:
        folder, name = posixpath.split(folder)
        if isinstance(listed := _listings.get(folder), Listing):
            return listed.names_all and name not in listed.entries
    return False
