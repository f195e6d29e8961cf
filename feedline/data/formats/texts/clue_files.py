"""Which files in a folder of CLUE, OCNLI or FewCLUE are the parts. Some repeat others."""

import re
from contextlib import suppress
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.text.pieces import PIECE_BYTES, TextFile
from feedline.data.formats.texts.clue_tasks import Record, label_of
from feedline.data.formats.texts.opening import sample_lines
from feedline.errors import FeedlineError, listing
from feedline.files.json_text import parse_json
from feedline.files.listing import data_path, list_files, list_folder, named_parts, natural_key
from feedline.files.names.parts import PARTS, part_in
from feedline.files.system import is_folder

_JSON_NAME = re.compile(r"(?i)(.*)\.jsonl?(\.gz)?")
#: The names of files that hold a whole part, of which the others beside them are subsets or older
#: versions. The best comes first, and of several such as train.3k and train.50k, the last.
_WHOLE_PARTS = (r"[a-z]+", r"[a-z]+_few_all", r"[a-z]+\.\d+k", r"[a-z]+1\.\d")


def first_records(path: Path, config: DatasetConfig) -> list[Record]:
    """Some of those in the first megabyte. A damaged line is left for the reader to report."""
    records = []
    for line in sample_lines(TextFile.from_config(path, config).start(PIECE_BYTES)):
        if line.lstrip().startswith("{"):
            with suppress(FeedlineError):
                records.append(parse_json(line, path))
    return records


def choose_files(config: DatasetConfig) -> tuple[dict[str, list[Path]], list[str]]:
    """Each part's files, and notes about the others."""
    root = data_path(config.path)
    named = {
        part: list_files(path, [".json"])
        for part, path in named_parts(config.val_path, config.test_path).items()
    }
    if not is_folder(root):
        return {"train": list_files(root)} | named, []
    names = sorted(filter(_JSON_NAME.fullmatch, list_folder(root).files), key=natural_key)
    found = {part: [root / name for name in names if part_in(name) == part] for part in PARTS}
    if config.inferred is not None and not config.has_target and found["test"]:
        test_files = _whole(found["test"])
        return {"train": test_files}, [f"Predicting {listing(test_files)}."]
    unlabelled = [
        file for file in found["test"] if not any(map(label_of, first_records(file, config)))
    ]
    found["test"] = [file for file in found["test"] if file not in unlabelled]
    parts = {part: _whole(files) for part, files in found.items() if files} | named
    if "train" not in parts:
        raise FeedlineError(f"{root} has no train.json. Name the folder of one task, or a file.")
    notes = []
    if unlabelled:
        names = [file.name for file in unlabelled]
        notes.append(f"Not scored, for lack of labels: {listing(names)}.")
    for part, files in found.items():
        if part not in named and (others := [file for file in files if file not in parts[part]]):
            names = [file.name for file in others]
            notes.append(f"{parts[part][0].name} is read, and not {listing(names, 5)}.")
    return parts, notes


def _whole(files: list[Path]) -> list[Path]:
    """Without a file that has the whole part, they are shards."""
    for pattern in _WHOLE_PARTS:
        whole = [file for file in files if re.fullmatch(pattern, _JSON_NAME.sub(r"\1", file.name))]
        if whole:
            return whole[-1:]
    return files
