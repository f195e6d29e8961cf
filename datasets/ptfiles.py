"""One <ID>.pt or <ID>.npy for each sample, with the labels in a JSON or CSV file."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from feedline import DatasetConfig, FeedlineError, list_files, listing
from feedline.data.formats import (
    ArrayFiles,
    existing_path,
    infer_labels,
    is_folder,
    list_folder,
    natural_key,
    open_file,
    parse_json,
    part_named,
    read_id_labels,
    read_text,
)

log = logging.getLogger("feedline")
_SUFFIXES = (".pt", ".pth", ".npy")
_LIST_SUFFIXES = (".json", ".csv", ".tsv")
_LABEL_NAME = re.compile(r"(?i)label|target|class")
_PARTITION_FILE = re.compile(r"(?i)(partition|split)s?\.json")
_MOST_PROBLEMS_SHOWN = 10
_LONGEST_FIRST_LINE = 2**16
#: No file system has longer names.
_LONGEST_ID = 255


@dataclass
class LabelList:
    """The cells of a labels file, by ID."""

    label_of: dict[str, str] = field(default_factory=dict)
    #: The columns that the split asks for.
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    part_column: str | None = None


class Ids:
    """Finds the ID that a list means, given the IDs that have a file."""

    def __init__(self, known: Collection[str], config: DatasetConfig) -> None:
        self.known = known
        # macOS stores an accent as a character of its own, where a list mostly has one letter.
        accented = (
            [] if config.reads_as_version_1 else [name for name in known if not name.isascii()]
        )
        self._by_spelling = {unicodedata.normalize("NFC", name): name for name in accented}

    def of(self, name: str, listed_in: Path) -> str:
        """A list may give a sample's file in place of its ID."""
        sample_id = Path(name).stem if name.lower().endswith(_SUFFIXES) else name
        if len(sample_id) > _LONGEST_ID:
            raise FeedlineError(f"{listed_in} has an ID of more than {_LONGEST_ID} characters.")
        if sample_id in self.known:
            return sample_id
        return self._by_spelling.get(unicodedata.normalize("NFC", sample_id), sample_id)


def recognises(config: DatasetConfig) -> bool:
    return ArrayFiles.layout_at(config) == "samples"


def sources(
    config: DatasetConfig, *, labels: str | None = None, partition: str | None = None
) -> dict[str, ArrayFiles]:
    folders = config.paths()
    file_of, ids = _find_samples(folders)
    labels_file = existing_path(labels, "dataset.labels") if labels else None
    partition_file = existing_path(partition, "dataset.partition") if partition else None
    if labels_file is None and config.has_target:
        labels_file, partition_file = _find_lists(config, file_of[ids["train"][0]], partition_file)
    lists = [file for file in (labels_file, partition_file) if file]

    matcher, listed = Ids(file_of, config), LabelList()
    if labels_file and config.has_target:
        listed = _read_labels(labels_file, config, matcher)
    label_of = listed.label_of
    if partition_file:
        ids = _read_partition(partition_file, config, matcher)
    else:
        # An ID with a label and no file is kept as a sample, so that it is reported.
        ids["train"] += [sample_id for sample_id in label_of if sample_id not in file_of]
    ids = {part: sorted(part_ids, key=natural_key) for part, part_ids in ids.items() if part_ids}
    labels_of_part = infer_labels(
        {part: [label_of.get(sample_id, "") for sample_id in ids[part]] for part in ids}
    )

    def problem_with(sample_id: str, is_unlabelled_part: bool) -> str | None:
        if sample_id not in file_of:
            id_list = partition_file or labels_file
            return f"{id_list}: the ID {sample_id} has no file in {folders['train']}."
        if config.has_target and sample_id not in label_of and not is_unlabelled_part:
            return f"{file_of[sample_id]}: the ID {sample_id} has no label in {labels_file}."
        return None

    parts = {}
    for part, part_ids in ids.items():
        # A competition keeps the labels of its test samples to itself.
        is_unlabelled = part == "test" and label_of.keys().isdisjoint(part_ids)
        problems = (problem_with(sample_id, is_unlabelled) for sample_id in part_ids)
        damaged = {position: problem for position, problem in enumerate(problems) if problem}
        if damaged and config.on_error == "fail":
            raise _lists_do_not_match(list(damaged.values()))
        parts[part] = ArrayFiles(
            [file_of.get(sample_id) or folders["train"] / sample_id for sample_id in part_ids],
            labels_of_part[part] if config.has_target else None,
            damaged=damaged,
            listed_in=lists,
            max_bytes=config.max_record_bytes,
            columns={
                name: [cells.get(sample_id, "") for sample_id in part_ids]
                for name, cells in listed.columns.items()
            },
            part_column=listed.part_column,
        )
    return parts


def _find_lists(
    config: DatasetConfig, sample: Path, partition: Path | None
) -> tuple[Path, Path | None]:
    """The labels and the partition: in the folder of the samples, or else beside it."""
    root = Path(str(config.path)).expanduser().absolute()
    if not is_folder(root):
        root = sample.absolute().parent
    for folder in (root, root.parent):
        names = [
            name for name in list_folder(folder).files if name.lower().endswith(_LIST_SUFFIXES)
        ]
        partitions = list(filter(_PARTITION_FILE.fullmatch, names))
        others = [name for name in names if name not in partitions]
        others = [name for name in others if not partition or name != partition.name]
        candidates = list(filter(_LABEL_NAME.search, others)) or others
        if len(candidates) > 1:
            raise FeedlineError(
                f"The labels may be in {listing(candidates)}, in {folder}. Say which: "
                f"dataset.labels={folder / candidates[0]}"
            )
        if candidates:
            log.info(f"The labels are those in {folder / candidates[0]} (dataset.labels).")
            if partition is None and len(partitions) == 1:
                partition = folder / partitions[0]
                log.info(f"The parts are those in {partition} (dataset.partition).")
            return folder / candidates[0], partition
    raise FeedlineError("dataset.labels is not set. Name a JSON or CSV file of ID to label.")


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


def _read_labels(path: Path, config: DatasetConfig, ids: Ids) -> LabelList:
    if path.suffix.lower() == ".json":
        return LabelList(_by_id(_read_json_pairs(path, config), path, config, ids))
    if not config.reads_as_version_1 and (table := _read_wide_table(path, config, ids)):
        return table
    pairs = read_id_labels(path, config, is_known=lambda name: ids.of(name, path) in ids.known)
    return LabelList(_by_id(pairs, path, config, ids))


def _read_wide_table(path: Path, config: DatasetConfig, ids: Ids) -> LabelList | None:
    """For a table in which more counts than the first column and the last. Else None."""
    columns = _further_columns(path, config, ids)
    named_target = config.target if config.target in columns else None
    part_columns = [
        name
        for name, cells in columns.items()
        if name != named_target and not _LABEL_NAME.fullmatch(name) and _says_parts(cells)
    ]
    part_column = part_columns[0] if part_columns and config.finds_part_column else None
    for_split = [name for name in (*config.split_columns, part_column) if name and name in columns]
    left = [name for name in columns if name not in (*part_columns, *for_split)]
    if not left:
        return None
    target = named_target or left[-1]
    rivals = [name for name in left if _LABEL_NAME.fullmatch(name) and name != target]
    if rivals and not named_target:
        log.warning(
            f"The target is {target}, the last column of {path}, but it could be {rivals[0]}. "
            f"Say which: dataset.target={rivals[0]} or dataset.target={target}"
        )
    if not named_target and len(left) == len(columns):
        return None
    by_id = {name: _by_id(columns[name], path, config, ids) for name in (target, *for_split)}
    return LabelList(by_id[target], {name: by_id[name] for name in for_split}, part_column)


def _further_columns(
    path: Path, config: DatasetConfig, ids: Ids
) -> dict[str, list[tuple[str, str]]]:
    """Each column after the first, as pairs of ID and cell. Empty unless there are several."""
    with open_file(path) as file:
        first_line, has_more, _ = file.read(_LONGEST_FIRST_LINE).lstrip().partition(b"\n")
    delimiter = max(",;\t", key=lambda mark: first_line.count(mark.encode()))
    if not has_more or first_line.count(delimiter.encode()) < 2:
        return {}
    text = read_text(path, config).removeprefix("\ufeff")
    try:
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        rows = [[cell.strip() for cell in line] for line in lines if any(line)]
    except csv.Error:
        return {}
    if not rows or len(rows[0]) < 3 or any(len(row) != len(rows[0]) for row in rows):
        return {}
    has_header = ids.of(rows[0][0], path) not in ids.known
    names = rows.pop(0) if has_header else list(map(str, range(len(rows[0]))))
    return {name: [(row[0], row[at]) for row in rows] for at, name in enumerate(names) if at}


def _says_parts(pairs: list[tuple[str, str]]) -> bool:
    cells = {cell for _, cell in pairs if cell}
    return bool(cells) and all(map(part_named, cells))


def _by_id(
    pairs: Sequence[tuple[str, object]], path: Path, config: DatasetConfig, ids: Ids
) -> dict[str, str]:
    label_of: dict[str, str] = {}
    for name, label in pairs:
        if isinstance(label, tuple) and not config.reads_as_version_1:
            label = _label_in(label)
        if isinstance(label, list | dict):
            raise FeedlineError(f"{path}: the ID {name} needs one label, and has {label!s:.200}.")
        # JSON can spell half of a character, which no text column holds.
        text = "" if label is None else str(label).encode(errors="replace").decode()
        if label_of.setdefault(ids.of(name, path), text) != text:
            raise FeedlineError(f"{path} gives the ID {name} two different labels.")
    return label_of


def _label_in(pairs: tuple[tuple[str, object], ...]) -> object:
    """From a JSON object such as {"label": "cat"}. One without a plain label stays an object."""
    labels = [value for key, value in pairs if len(pairs) == 1 or _LABEL_NAME.fullmatch(key)]
    return labels[0] if len(labels) == 1 and not isinstance(labels[0], tuple) else dict(pairs)


def _read_partition(path: Path, config: DatasetConfig, matcher: Ids) -> dict[str, list[str]]:
    ids = {}
    for key, names in _read_json_pairs(path, config):
        part = part_named(key)
        if not part or not isinstance(names, list):
            raise FeedlineError(
                f"{path}: expected lists under train, validation and test; found {key}."
            )
        ids[part] = [matcher.of(str(name), path) for name in names]
    if not ids.get("train"):
        raise FeedlineError(f"{path} lists no IDs under train.")
    counts = Counter(sample_id for part_ids in ids.values() for sample_id in part_ids)
    repeated = [sample_id for sample_id, count in counts.items() if count > 1]
    if repeated:
        raise FeedlineError(f"{path} lists these IDs more than once: {listing(repeated)}.")
    return ids


def _read_json_pairs(path: Path, config: DatasetConfig) -> Sequence[tuple[str, object]]:
    """A JSON object as pairs, since a dict would keep only the last of a repeated ID."""
    content = parse_json(read_text(path, config), path, object_pairs_hook=tuple)
    if not isinstance(content, tuple):
        raise FeedlineError(f"{path} must hold one JSON object.")
    return content


def _lists_do_not_match(problems: list[str]) -> FeedlineError:
    remedy = "Mend the lists, or leave such samples out with dataset.on_error=skip."
    return FeedlineError("\n".join([*problems[:_MOST_PROBLEMS_SHOWN], remedy]))
