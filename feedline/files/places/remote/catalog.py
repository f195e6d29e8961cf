"""What is known of remote files and folders. Each thing is asked once in a run."""

import posixpath
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from types import EllipsisType

from feedline.addresses import request_for
from feedline.errors import Refused
from feedline.files.places.remote.client import FOLDER, Info
from feedline.files.places.remote.connection import (
    MOST_AT_ONCE,
    ask,
    client_for,
    for_each,
    wait_for,
)

#: After so many single files of a folder, a listing is likely the quicker way to the others.
_FILES_BEFORE_LISTING = 8
#: After so many folders in one, the rest are likely classes, and are listed side by side.
_FOLDERS_BEFORE_ALL = 2
_listings: dict[str, dict[str, Info] | Refused | None] = {}
#: The answers about single paths. None where nothing is there.
_answers: dict[str, Info | Refused | None] = {}
_files_found_in: Counter[str] = Counter()
_folders_listed_in: Counter[str] = Counter()


def forget() -> None:
    for known in (_listings, _answers, _files_found_in, _folders_listed_in):
        known.clear()


def listing(folder: str) -> dict[str, Info] | None:
    """None where there is no folder."""
    if folder not in _listings:
        wait_for(for_each(_list, [folder, *_likely_next(folder)]))
    listed = _listings[folder]
    if isinstance(listed, Refused):
        raise listed
    return listed


def _likely_next(folder: str) -> list[str]:
    parent = posixpath.dirname(folder)
    _folders_listed_in[parent] += 1
    siblings = _listings.get(parent)
    if not isinstance(siblings, dict) or _folders_listed_in[parent] <= _FOLDERS_BEFORE_ALL:
        return []
    paths = (f"{parent}/{name}" for name, info in siblings.items() if info.is_folder)
    later = (path for path in paths if path > folder and path not in _listings)
    return list(islice(later, MOST_AT_ONCE - 1))


async def _list(folder: str) -> None:
    try:
        _listings[folder] = await ask(folder, lambda client, request: client.listing(request))
    except FileNotFoundError:
        _listings[folder] = None
    except Refused as refusal:
        _listings[folder] = refusal


def info(path: str, *, in_full: bool = False) -> Info | None:
    """None where nothing is there. A web page's links have no sizes, so `in_full` asks on."""
    answer = _known(path, in_full)
    if answer is ...:
        look_up([path], in_full=in_full)
        answer = _known(path, in_full)
    if isinstance(answer, Refused):
        raise answer
    assert answer is not ...
    return answer


def look_up(paths: Collection[str], *, in_full: bool) -> None:
    unknown = [path for path in dict.fromkeys(paths) if _known(path, in_full) is ...]
    for folder, count in Counter(map(posixpath.dirname, unknown)).items():
        is_worth_it = _files_found_in[folder] + count > _FILES_BEFORE_LISTING
        if is_worth_it and folder.count("/") > 1:
            with suppress(Refused):
                listing(folder)
    if unknown := [path for path in unknown if _known(path, in_full) is ...]:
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
    return isinstance(answer, Info) and not answer.is_folder and None in answer


def settle(path: str, measured: Info) -> None:
    """For a file whose server tells no size or no version."""
    _answers[path] = measured


def _known(path: str, in_full: bool) -> Info | Refused | EllipsisType | None:
    """An ellipsis where the server must be asked."""
    if path in _answers:
        return _answers[path]
    folder, name = posixpath.split(path)
    if _listings.get(path) and not isinstance(_listings[path], Refused):
        return FOLDER
    listed = _listings.get(folder)
    if not isinstance(listed, dict):
        return ...
    entry = listed.get(name)
    if entry and (entry.is_folder or entry.size is not None or not in_full):
        return entry
    is_final = client_for(request_for(path)).has_full_listings
    return None if is_final else ...
