"""The public readers that the files in `datasets/` build on. docs/readers.md describes them.

They are imported on first use, so that a format loads only the libraries that it needs. Code
inside feedline imports each name from the module that defines it, never from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedline.data.formats.arrays.files import load_arrays
    from feedline.data.formats.arrays.sample_files import ArrayFiles
    from feedline.data.formats.images.class_folders import list_classes, list_images
    from feedline.data.formats.images.source import MaskedImages
    from feedline.data.formats.infer.labels import infer_labels
    from feedline.data.formats.lists.id_labels import read_id_labels
    from feedline.data.formats.lists.source import map_file_sources
    from feedline.data.formats.objects.factory import object_sources
    from feedline.data.formats.objects.source import IndexedObjects
    from feedline.data.formats.records.source import tfrecord_sources
    from feedline.data.formats.sample_data import write_churn, write_masks, write_shapes
    from feedline.data.formats.tables.infer_types import Hints as TableHints
    from feedline.data.formats.tables.opening import open_table
    from feedline.data.formats.tables.source import table_sources
    from feedline.data.formats.tables.text.pieces import read_text
    from feedline.files.listing import existing as existing_path
    from feedline.files.listing import files_by_part, list_folder
    from feedline.files.listing import natural as natural_key
    from feedline.files.local import file_size, is_file, is_folder, local_path, real_path
    from feedline.files.part_names import part_in, part_named
    from feedline.files.reading import open_file
    from feedline.plugins.references import resolve as resolve_reference

__all__ = [
    "ArrayFiles",
    "IndexedObjects",
    "MaskedImages",
    "TableHints",
    "existing_path",
    "file_size",
    "files_by_part",
    "infer_labels",
    "is_file",
    "is_folder",
    "list_classes",
    "list_folder",
    "list_images",
    "load_arrays",
    "local_path",
    "map_file_sources",
    "natural_key",
    "object_sources",
    "open_file",
    "open_table",
    "part_in",
    "part_named",
    "read_id_labels",
    "read_text",
    "real_path",
    "resolve_reference",
    "table_sources",
    "tfrecord_sources",
    "write_churn",
    "write_masks",
    "write_shapes",
]
# Where each name is defined, below `feedline`.
_DEFINITIONS = {
    "ArrayFiles": "data.formats.arrays.sample_files.ArrayFiles",
    "IndexedObjects": "data.formats.objects.source.IndexedObjects",
    "MaskedImages": "data.formats.images.source.MaskedImages",
    "TableHints": "data.formats.tables.infer_types.Hints",
    "existing_path": "files.listing.existing",
    "file_size": "files.local.file_size",
    "files_by_part": "files.listing.files_by_part",
    "infer_labels": "data.formats.infer.labels.infer_labels",
    "is_file": "files.local.is_file",
    "is_folder": "files.local.is_folder",
    "list_classes": "data.formats.images.class_folders.list_classes",
    "list_folder": "files.listing.list_folder",
    "list_images": "data.formats.images.class_folders.list_images",
    "load_arrays": "data.formats.arrays.files.load_arrays",
    "local_path": "files.local.local_path",
    "map_file_sources": "data.formats.lists.source.map_file_sources",
    "natural_key": "files.listing.natural",
    "object_sources": "data.formats.objects.factory.object_sources",
    "open_file": "files.reading.open_file",
    "open_table": "data.formats.tables.opening.open_table",
    "part_in": "files.part_names.part_in",
    "part_named": "files.part_names.part_named",
    "read_id_labels": "data.formats.lists.id_labels.read_id_labels",
    "read_text": "data.formats.tables.text.pieces.read_text",
    "real_path": "files.local.real_path",
    "resolve_reference": "plugins.references.resolve",
    "table_sources": "data.formats.tables.source.table_sources",
    "tfrecord_sources": "data.formats.records.source.tfrecord_sources",
    "write_churn": "data.formats.sample_data.write_churn",
    "write_masks": "data.formats.sample_data.write_masks",
    "write_shapes": "data.formats.sample_data.write_shapes",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINITIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _DEFINITIONS[name].rpartition(".")
    return getattr(import_module(f"feedline.{module}"), attribute)
