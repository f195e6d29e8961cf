"""Tells, from a few names and first lines, how the images at a path are labelled."""

from feedline.config.schema import DatasetConfig
from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.data.formats.lists.map_layout import infer_layout
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.errors import FeedlineError
from feedline.files.local import is_file


def is_map_file(config: DatasetConfig) -> bool:
    """Whether `config.path` lists images, with no columns but ids, the part and the labels."""
    try:
        path = config.paths()["train"]
        if not is_file(path):
            return False
        file = TextFile.from_config(path, config)
        layout = infer_layout(file, ListedPaths(path.parent, None), config, "auto")
    except FeedlineError:
        return False
    return not layout.notes
