"""`tf.train.Example` records: a file, a folder or a glob of shards, plain or gzip."""

from feedline import DatasetConfig, StreamedSource
from feedline.data.formats import files_by_part, tfrecord_sources

# Shards often have no extension, and are named like train-00000-of-00128.
_NAME_MARKS = (".tfrec", ".record", "-of-", ".gz")


def sources(config: DatasetConfig) -> dict[str, StreamedSource]:
    return tfrecord_sources(files_by_part(config.paths(), _NAME_MARKS), config)
