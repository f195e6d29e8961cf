"""One <ID>.pt or <ID>.npy for each sample, with the labels in a JSON or CSV file."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from feedline import DatasetConfig, FeedlineError, list_files, listing
from feedline.data.formats import (
    ArrayFiles,
    existing_path,
    infer_labels,
    natural_key,
    part_named,
    read_id_labels,
    read_text,
)

_SUFFIXES = (".pt", ".pth", ".npy")
_MOST_PROBLEMS_SHOWN = 10


def sources(
    config: DatasetConfig, *, labels: str | None = None, partition: str | None = None
) -> dict[str, ArrayFiles]:
    folders = config.paths()
    file_of, ids = _find_samples(folders)
    if labels is None and config.has_target:
        raise FeedlineError("dataset.labels is not set. Name a JSON or CSV file of ID to label.")
    labels_file = existing_path(labels, "dataset.labels") if labels else None
    partition_file = existing_path(partition, "dataset.partition") if partition else None
    lists = [file for file in (labels_file, partition_file) if file]

    label_of = {}
    if labels_file and config.has_target:
        label_of = _read_labels(labels_file, config, file_of)
    if partition_file:
        ids = _read_partition(partition_file, config)
    else:
        # An ID with a label and no file is kept as a sample, so that it is reported.
        ids["train"] += [sample_id for sample_id in label_of if sample_id not in file_of]
    ids = {part: sorted(part_ids, key=natural_key) for part, part_ids in ids.items() if part_ids}
    labels_of_part = infer_labels(
        {part: [label_of.get(sample_id, "") for sample_id in ids[part]] for part in ids}
    )

    def problem_with(sample_id: str) -> str | None:
        if sample_id not in file_of:
            id_list = partition_file or labels_file
            return f"{id_list}: the ID {sample_id} has no file in {folders['train']}."
        if config.has_target and sample_id not in label_of:
            return f"{file_of[sample_id]}: the ID {sample_id} has no label in {labels}."
        return None

    parts = {}
    for part, part_ids in ids.items():
        problems = enumerate(map(problem_with, part_ids))
        damaged = {position: problem for position, problem in problems if problem}
        if damaged and config.on_error == "fail":
            raise _lists_do_not_match(list(damaged.values()))
        paths = [file_of.get(sample_id) or folders["train"] / sample_id for sample_id in part_ids]
        part_labels = labels_of_part[part] if config.has_target else None
        parts[part] = ArrayFiles(paths, part_labels, damaged=damaged, listed_in=lists)
    return parts


def _find_samples(folders: dict[str, Path]) -> tuple[dict[str, Path], dict[str, list[str]]]:
    """Each ID's file, and each part's IDs."""
    file_of: dict[str, Path] = {}
    ids = {}
    for part, folder in folders.items():
        files = [file for file in list_files(folder) if file.suffix.lower() in _SUFFIXES]
        if not files:
            raise FeedlineError(f"{folder} holds no .pt or .npy files.")
        for file in files:
            earlier = file_of.setdefault(file.stem, file)
            if earlier != file:
                raise FeedlineError(f"{earlier} and {file} have the same ID. Rename one.")
        ids[part] = [file.stem for file in files]
    return file_of, ids


def _read_labels(path: Path, config: DatasetConfig, file_of: dict[str, Path]) -> dict[str, str]:
    pairs: Sequence[tuple[str, object]]
    if path.suffix.lower() == ".json":
        pairs = _read_json_pairs(path, config)
    else:
        pairs = read_id_labels(path, config, is_known=lambda name: _id_of(name) in file_of)
    label_of: dict[str, str] = {}
    for name, label in pairs:
        if isinstance(label, list | dict):
            raise FeedlineError(f"{path}: the ID {name} needs one label, and has {label}.")
        text = "" if label is None else str(label)
        if label_of.setdefault(_id_of(name), text) != text:
            raise FeedlineError(f"{path} gives the ID {name} two different labels.")
    return label_of


def _read_partition(path: Path, config: DatasetConfig) -> dict[str, list[str]]:
    ids = {}
    for key, names in _read_json_pairs(path, config):
        part = part_named(key)
        if not part or not isinstance(names, list):
            raise FeedlineError(
                f"{path}: expected lists under train, validation and test; found {key}."
            )
        ids[part] = [_id_of(str(name)) for name in names]
    counts = Counter(sample_id for part_ids in ids.values() for sample_id in part_ids)
    repeated = [sample_id for sample_id, count in counts.items() if count > 1]
    if repeated:
        raise FeedlineError(f"{path} lists these IDs more than once: {listing(repeated)}.")
    return ids


def _read_json_pairs(path: Path, config: DatasetConfig) -> Sequence[tuple[str, object]]:
    """A JSON object as pairs, since a dict would keep only the last of a repeated ID."""
    try:
        content = json.loads(read_text(path, config), object_pairs_hook=tuple)
    except ValueError as error:
        raise FeedlineError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, tuple):
        raise FeedlineError(f"{path} must hold one JSON object.")
    return content


def _id_of(name: str) -> str:
    """A list may give a sample's file in place of its ID."""
    return Path(name).stem if name.lower().endswith(_SUFFIXES) else name


def _lists_do_not_match(problems: list[str]) -> FeedlineError:
    remedy = "Mend the lists, or leave such samples out with dataset.on_error=skip."
    return FeedlineError("\n".join([*problems[:_MOST_PROBLEMS_SHOWN], remedy]))
