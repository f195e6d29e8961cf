"""What the name of a file or a folder says: that it is an image or a mask, and of which part."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.files.names.parts import PART_SPELLINGS, part_in, part_named

_IMAGE_WORDS = {
    *("image", "images", "img", "imgs", "jpegimages", "photo", "photos", "frame", "frames"),
    *("pics", "pictures", "jpg", "jpeg", "png", "rgb", "sat", "leftimg8bit"),
}
_MASK_WORDS = {
    *("mask", "masks", "seg", "segs", "segmentation", "segmentations", "segmentationclass"),
    *("label", "labels", "labelids", "gt", "gtfine", "groundtruth", "trimap", "trimaps"),
    *("ann", "anns", "anno", "annot", "annotation", "annotations"),
}
_ROLE_WORDS = _IMAGE_WORDS | _MASK_WORDS
_OTHER_WORDS = {"data", "dataset", "dir", "files", "list", "set", "split", "v"}
_LONGEST_FIRST = sorted({*_ROLE_WORDS, *_OTHER_WORDS, *PART_SPELLINGS}, key=len, reverse=True)
_KNOWN_WORD = re.compile("|".join([*_LONGEST_FIRST, "[0-9]+"]))
_LIST_FOLDER = re.compile(r"(?i)meta(data)?|.*(lists?|splits?)|imagesets|main|csvs?|annotations?")
_SLASH = re.compile(r"[/\\]")
_PUNCTUATION = re.compile(r"[\W_]+")


class StockName(NamedTuple):
    """A name made only of the usual words, such as `trainannot`, `test1` or `val_images`."""

    part: str | None
    is_for_masks: bool
    digits: str


@lru_cache(maxsize=4096)
def stock_name(name: str) -> StockName | None:
    """None for a name that says anything else, as `test_tube` and `no_mask` do."""
    letters = _PUNCTUATION.sub("", name.casefold())
    words = _KNOWN_WORD.findall(letters)
    if "".join(words) != letters or all(map(str.isdecimal, words)):
        return None
    part = next(filter(None, map(part_named, words)), None)
    digits = "".join(filter(str.isdecimal, words))
    return StockName(part, not _MASK_WORDS.isdisjoint(words), digits)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def is_mask_folder(name: str) -> bool:
    stock = stock_name(name)
    return stock is not None and stock.is_for_masks


def is_list_folder(name: str) -> bool:
    """Whether a folder is named like those in which data sets keep their lists."""
    return bool(_LIST_FOLDER.fullmatch(name)) or is_mask_folder(name)


def part_of_list(name: str) -> str | None:
    """The part that a file is named for. `trainval.txt` and `train_test_split.csv` have none."""
    stem = name.partition(".")[0]
    parts = {part_in(word) for word in _PUNCTUATION.split(name)} - {None}
    if stock_name(stem):
        parts |= set(map(part_named, _KNOWN_WORD.findall(stem.casefold()))) - {None}
    return parts.pop() if len(parts) == 1 else None


def one_form(name: str) -> str:
    """The same text for both of the ways in which Unicode writes an accent."""
    return unicodedata.normalize("NFC", name)


def part_of_path(relative: str) -> str | None:
    """The part that one of the folders in a relative path stands for."""
    for folder in _SLASH.split(relative)[:-1]:
        if (stock := stock_name(folder)) and stock.part:
            return stock.part
    return None


def mask_marks(relative: str) -> int:
    """How many times a relative path says that it is a mask. Of a pair, the mask says so more."""
    *folders, name = _SLASH.split(relative)
    words = _PUNCTUATION.split(name.casefold())
    return sum(map(is_mask_folder, folders)) + sum(word in _MASK_WORDS for word in words)


def without_roles(relative: str) -> str:
    """A relative path without an extension, less all that tells an image from its mask.

    `train/images/a` and `trainannot/a_mask` both give `train/a`.
    """
    *folders, name = _SLASH.split(relative)
    kept = []
    for folder in folders:
        stock = stock_name(folder)
        kept.append(folder if stock is None else (stock.part or "") + stock.digits)
    words = [word for word in _PUNCTUATION.split(name.casefold()) if word not in _ROLE_WORDS]
    # A final L stands for labels.
    return "/".join([*filter(None, kept), "_".join(filter(None, words)).removesuffix("_l")])
