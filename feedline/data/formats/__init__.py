"""The public readers that the files in `datasets/` build on. docs/readers.md describes them.

They are imported on first use, so that a format loads only the libraries that it needs. Code
inside feedline imports each name from the module that defines it, never from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedline.data.formats.arrays.files import load_arrays
    from feedline.data.formats.arrays.sample_files import ArrayFiles
    from feedline.data.formats.graphs.opening import graph_sources, holds_graph
    from feedline.data.formats.graphs.raw import GraphOptions
    from feedline.data.formats.graphs.sample import write_network
    from feedline.data.formats.images.class_folders import list_classes, list_images
    from feedline.data.formats.images.source import MaskedImages
    from feedline.data.formats.infer.labels import infer_labels
    from feedline.data.formats.layouts.boxes.coco.sample import write_coco
    from feedline.data.formats.layouts.boxes.coco.sources import coco_sources
    from feedline.data.formats.layouts.boxes.sample import box_scenes
    from feedline.data.formats.layouts.boxes.voc.sources import holds_voc, voc_sources
    from feedline.data.formats.layouts.boxes.yolo.sources import holds_yolo, yolo_sources
    from feedline.data.formats.layouts.coco_recognition import holds_coco
    from feedline.data.formats.layouts.masked import mask_sources
    from feedline.data.formats.layouts.recognition import (
        holds_class_folders,
        holds_image_list,
        holds_masks,
        is_map_file,
    )
    from feedline.data.formats.layouts.sources import image_folder_sources, image_list_sources
    from feedline.data.formats.lists.id_labels import read_id_labels
    from feedline.data.formats.lists.source import map_file_sources
    from feedline.data.formats.lists.tabular.found_images import with_found_images
    from feedline.data.formats.objects.factory import object_sources
    from feedline.data.formats.objects.source import IndexedObjects
    from feedline.data.formats.records.mind.shards import holds_mindrecord
    from feedline.data.formats.records.mind.source import mindrecord_sources
    from feedline.data.formats.records.mind.writer import write_shape_records
    from feedline.data.formats.records.source import tfrecord_sources
    from feedline.data.formats.records.tar.recognition import holds_shards
    from feedline.data.formats.records.tar.source import webdataset_sources
    from feedline.data.formats.sample_data import (
        write_churn,
        write_churn_workbook,
        write_masks,
        write_requests,
        write_shapes,
    )
    from feedline.data.formats.table_recognition import table_kinds_at
    from feedline.data.formats.tables.infer_types import TableHints
    from feedline.data.formats.tables.opening import open_table, table_files, table_kind
    from feedline.data.formats.tables.source import table_sources
    from feedline.data.formats.tables.text.pieces import read_text
    from feedline.data.formats.tables.typed.sqlite.parts import database_tables
    from feedline.data.formats.tables.typed.workbook.opening import open_sheets
    from feedline.data.formats.texts.clue import clue_sources, holds_clue
    from feedline.data.formats.texts.recognition import holds_texts
    from feedline.data.formats.texts.sources import text_sources
    from feedline.files.json_text import parse_json
    from feedline.files.listing import existing_path, files_by_part, list_folder, natural_key
    from feedline.files.names.parts import part_in, part_named
    from feedline.files.reading import open_file
    from feedline.files.system import (
        file_size,
        is_file,
        is_folder,
        local_path,
        read_ahead,
        real_path,
    )

# The module that defines each name, below `feedline`.
_HOMES = {
    "ArrayFiles": "data.formats.arrays.sample_files",
    "GraphOptions": "data.formats.graphs.raw",
    "IndexedObjects": "data.formats.objects.source",
    "MaskedImages": "data.formats.images.source",
    "TableHints": "data.formats.tables.infer_types",
    "box_scenes": "data.formats.layouts.boxes.sample",
    "clue_sources": "data.formats.texts.clue",
    "coco_sources": "data.formats.layouts.boxes.coco.sources",
    "database_tables": "data.formats.tables.typed.sqlite.parts",
    "existing_path": "files.listing",
    "file_size": "files.system",
    "files_by_part": "files.listing",
    "graph_sources": "data.formats.graphs.opening",
    "holds_class_folders": "data.formats.layouts.recognition",
    "holds_clue": "data.formats.texts.clue",
    "holds_coco": "data.formats.layouts.coco_recognition",
    "holds_graph": "data.formats.graphs.opening",
    "holds_image_list": "data.formats.layouts.recognition",
    "holds_masks": "data.formats.layouts.recognition",
    "holds_mindrecord": "data.formats.records.mind.shards",
    "holds_shards": "data.formats.records.tar.recognition",
    "holds_texts": "data.formats.texts.recognition",
    "holds_voc": "data.formats.layouts.boxes.voc.sources",
    "holds_yolo": "data.formats.layouts.boxes.yolo.sources",
    "image_folder_sources": "data.formats.layouts.sources",
    "image_list_sources": "data.formats.layouts.sources",
    "infer_labels": "data.formats.infer.labels",
    "is_file": "files.system",
    "is_folder": "files.system",
    "is_map_file": "data.formats.layouts.recognition",
    "list_classes": "data.formats.images.class_folders",
    "list_folder": "files.listing",
    "list_images": "data.formats.images.class_folders",
    "load_arrays": "data.formats.arrays.files",
    "local_path": "files.system",
    "map_file_sources": "data.formats.lists.source",
    "mask_sources": "data.formats.layouts.masked",
    "mindrecord_sources": "data.formats.records.mind.source",
    "natural_key": "files.listing",
    "object_sources": "data.formats.objects.factory",
    "open_file": "files.reading",
    "open_sheets": "data.formats.tables.typed.workbook.opening",
    "open_table": "data.formats.tables.opening",
    "parse_json": "files.json_text",
    "part_in": "files.names.parts",
    "part_named": "files.names.parts",
    "read_ahead": "files.system",
    "read_id_labels": "data.formats.lists.id_labels",
    "read_text": "data.formats.tables.text.pieces",
    "real_path": "files.system",
    "table_files": "data.formats.tables.opening",
    "table_kind": "data.formats.tables.opening",
    "table_kinds_at": "data.formats.table_recognition",
    "table_sources": "data.formats.tables.source",
    "text_sources": "data.formats.texts.sources",
    "tfrecord_sources": "data.formats.records.source",
    "voc_sources": "data.formats.layouts.boxes.voc.sources",
    "webdataset_sources": "data.formats.records.tar.source",
    "with_found_images": "data.formats.lists.tabular.found_images",
    "write_churn": "data.formats.sample_data",
    "write_churn_workbook": "data.formats.sample_data",
    "write_coco": "data.formats.layouts.boxes.coco.sample",
    "write_masks": "data.formats.sample_data",
    "write_network": "data.formats.graphs.sample",
    "write_requests": "data.formats.sample_data",
    "write_shape_records": "data.formats.records.mind.writer",
    "write_shapes": "data.formats.sample_data",
    "yolo_sources": "data.formats.layouts.boxes.yolo.sources",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"feedline.{_HOMES[name]}"), name)
