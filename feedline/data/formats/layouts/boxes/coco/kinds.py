"""Tells what a JSON file holds from its keys alone, since parsing a large one takes seconds."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain, islice
from pathlib import Path

from feedline.data.formats.layouts.boxes.coco.json_stream import utf8_blocks
from feedline.errors import FeedlineError

_KEY = re.compile(rb'"(\w+)"\s*:')
_ANNOTATIONS = re.compile(rb'"annotations"\s*:\s*\[\s*\{')
_NEXT_JSON_LINE = re.compile(rb"\}[ \t\r]*\n\s*\{")
_TOP_KEYS = {b"info", b"licenses", b"images", b"annotations", b"categories"}
_SHAPE_KEYS = {b"bbox", b"segmentation"}
#: In blocks of 64 KiB: how far the annotations are looked for, and how much of them is seen.
_MOST_BLOCKS, _BLOCKS_OF_ANNOTATIONS = 2**14, 16
_OVERLAP_BYTES = 256


class FileKind(Enum):
    #: Images, and their objects with boxes or outlines.
    INSTANCES = auto()
    #: Images alone, or with captions, whole-image classes or panoptic segments.
    IMAGES = auto()
    #: What a model has found, as a plain array.
    RESULTS = auto()
    OTHER = auto()


def kind_of(file: Path, encoding: str) -> FileKind:
    try:
        return _kind(utf8_blocks(file, encoding))
    except FeedlineError:
        return FileKind.OTHER  # It may be anything that lies near the data.


def _kind(blocks: Iterator[bytes]) -> FileKind:
    head = next(blocks, b"").lstrip()
    keys = set(_KEY.findall(head))
    if head.startswith(b"[") and {b"image_id", b"category_id"} <= keys:
        return FileKind.RESULTS
    if not head.startswith(b"{") or not keys & _TOP_KEYS or _NEXT_JSON_LINE.search(head):
        return FileKind.OTHER
    text, names_images = b"", False
    for block in chain([head], islice(blocks, _MOST_BLOCKS)):
        text = text[-_OVERLAP_BYTES:] + block
        names_images = names_images or (b'"id"' in text and _has_a_file_name(text))
        if start := _ANNOTATIONS.search(text):
            text = b"".join([text[start.end() :], *islice(blocks, _BLOCKS_OF_ANNOTATIONS)])
            keys = set(_KEY.findall(text))
            if b"image_id" not in keys:
                return FileKind.OTHER
            has_objects = b"category_id" in keys and keys & _SHAPE_KEYS
            is_panoptic = b"segments_info" in keys
            return FileKind.INSTANCES if has_objects and not is_panoptic else FileKind.IMAGES
    return FileKind.IMAGES if names_images else FileKind.OTHER


def _has_a_file_name(text: bytes) -> bool:
    return b'"file_name"' in text or b'"coco_url"' in text
