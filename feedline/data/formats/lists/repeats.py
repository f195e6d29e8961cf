"""An image that is listed several times must not both train and validate unnoticed."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.lists.gathered import ListedImages
from feedline.data.formats.tables.cells import are_matching
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.errors import counted

log = logging.getLogger(__name__)
# Fewer images with several labels than this are likelier to be mistakes than to be meant.
_SHARE_THAT_IS_MEANT = 0.2


def with_repeats_merged(
    parts: dict[str, ListedImages], config: DatasetConfig
) -> tuple[dict[str, ListedImages], list[str]]:
    """Where an image has a line for each of its labels, they become one sample. Then a note."""
    form, train = label_form(config), parts["train"]
    if form not in (LabelForm.ANY, LabelForm.LABEL_LIST) or len(train.origin.label_names) > 1:
        return parts, []
    image_count = _count_distinct(train.hashes)
    if image_count == len(train.hashes):
        return parts, []
    if form is LabelForm.ANY and not _has_a_line_for_each_label(train, image_count):
        return parts, []
    note = (
        f"{train.origin.file} lists images more than once, so each is one sample with all of its "
        "labels. dataset.task=classification keeps a sample for each line."
    )
    return {part: _merged(images) for part, images in parts.items()}, [note]


def warn_of_repeats(parts: dict[str, ListedImages], config: DatasetConfig) -> None:
    train = parts["train"]
    for part, images in parts.items():
        shared = np.isin(images.hashes, train.hashes) if part != "train" else np.array([])
        if shared.any():
            example = images.paths[int(shared.argmax())]
            log.warning(
                f"Listed twice, for training and for the {part} part: "
                f"{counted(int(shared.sum()), 'image')}, such as {example}."
            )
    is_divided = "val" not in parts or train.origin.part_column
    if config.group or not is_divided:
        return
    ordered = np.sort(train.hashes)
    is_repeat = ordered[1:] == ordered[:-1]
    if is_repeat.any():
        first, second = np.flatnonzero(train.hashes == ordered[is_repeat.argmax()])[:2].tolist()
        lines = counted(int(is_repeat.sum()), "further line")
        log.warning(
            f"Images are listed more than once, on {lines}, so they may both train and validate. "
            f"One is {train.paths[first]}: see "
            f"{train.locate(first)} and {train.numbers[second].as_py():,}. 'split.group=(.+)' "
            "keeps each on one side, and dataset.task=multilabel joins its labels."
        )


def _has_a_line_for_each_label(images: ListedImages, image_count: int) -> bool:
    encoded = images.labels.dictionary_encode()
    # Lines that have several labels already, and measurements that were taken twice, are not that.
    if are_matching(encoded.dictionary, rf"{_separator(images)}|\d\.\d").any():
        return False
    further_labels = _count_distinct(images.hashes + encoded.indices.to_numpy()) - image_count
    return further_labels >= _SHARE_THAT_IS_MEANT * image_count


def _count_distinct(values: np.ndarray) -> int:
    ordered = np.sort(values)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + 1


def _merged(images: ListedImages) -> ListedImages:
    labels_of: dict[int, dict[str, None]] = {}
    for key, label in zip(images.hashes.tolist(), images.labels.to_pylist(), strict=True):
        labels_of.setdefault(key, {})[label] = None
    _, firsts = np.unique(images.hashes, return_index=True)
    separator = _separator(images)
    texts = [separator.join(filter(None, labels)) for labels in labels_of.values()]
    return replace(
        images.take(np.sort(firsts)),
        labels=pa.array(texts, pa.string()),
        origin=replace(images.origin, label_separator=separator),
    )


def _separator(images: ListedImages) -> str:
    return images.origin.label_separator or ","
