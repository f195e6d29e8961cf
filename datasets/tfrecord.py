"""`tf.train.Example` records: a file, a folder or a glob of shards, plain or gzip."""

from pathlib import Path

import google_crc32c

from feedline import DatasetConfig, StreamedSource, list_files
from feedline.data.formats import files_by_part, is_folder, list_folder, open_file, tfrecord_sources

# Shards often have no extension, and are named like train-00000-of-00128.
_NAME_MARKS = (".tfrec", ".record", "-of-", ".gz")
# Indexes and descriptions, which lie beside the shards and may be named after them.
_OTHER_SUFFIXES = (".csv", ".idx", ".index", ".json", ".md", ".pbtxt", ".txt", ".yaml")
_FILES_LOOKED_AT = 8
# TensorFlow Datasets keeps the shards in name/config/version/.
_LEVELS_LOOKED_IN = 4


def recognises(config: DatasetConfig) -> bool:
    path = config.paths()["train"]
    if not is_folder(path):
        return any(map(_holds_examples, list_files(path)[:_FILES_LOOKED_AT]))
    for _ in range(_LEVELS_LOOKED_IN):
        inside = list_folder(path)
        marked = [name for name in inside.files if any(mark in name for mark in _NAME_MARKS)]
        names = marked[:_FILES_LOOKED_AT] + inside.files[:_FILES_LOOKED_AT]
        if any(_holds_examples(path / name) for name in names):
            return True
        if not inside.folders:
            break
        path /= inside.folders[0]
    return False


def sources(config: DatasetConfig) -> dict[str, StreamedSource]:
    files = files_by_part(config.paths(), _NAME_MARKS)
    shards = {part: list(filter(_may_be_shard, paths)) or paths for part, paths in files.items()}
    return tfrecord_sources(shards, config)


def _may_be_shard(path: Path) -> bool:
    return path.suffix.lower() not in _OTHER_SUFFIXES or _holds_examples(path)


def _holds_examples(path: Path) -> bool:
    """The first eight bytes are a length, and the next four its masked CRC."""
    with open_file(path) as file:
        length, masked_crc, first_tag = file.read(8), file.read(4), file.read(1)
    crc = google_crc32c.value(length)
    is_record = (
        int.from_bytes(masked_crc, "little") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    )
    # TensorBoard's files are records too, but of messages that begin with another field.
    return is_record and first_tag == b"\n"
