"""Hands a list with further columns to the table reader, which judges them as a table's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name
from feedline.data.formats.infer.labels import infer_targets
from feedline.data.formats.lists.columns import Columns, Training, is_id, is_other_label
from feedline.data.formats.lists.image_list import ImageList
from feedline.data.formats.lists.listed_paths import ListOptions
from feedline.data.formats.lists.source import (
    LEFT_OUT,
    PartOf,
    choice_of,
    left_out_note,
    read_part,
    read_training_list,
    without_labels,
)
from feedline.data.formats.lists.tabular.found_images import (
    are_masks,
    first_filled,
    refuse_ids_in_several_parts,
    with_found_images,
)
from feedline.data.formats.lists.tabular.list_table import ListTable, with_all_cells
from feedline.data.formats.tables.column_names import find_column, find_optional_column
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.source import table_sources
from feedline.data.formats.tables.table_file import unparsed_cells
from feedline.data.source import StreamedSource
from feedline.errors import FeedlineError, listing
from feedline.files.names.parts import PARTS, are_part_names, parts_of


def sources_with_columns(
    lists: Mapping[str, ImageList],
    config: DatasetConfig,
    options: ListOptions,
    part_of: PartOf | None = None,
    notes: Sequence[str] = (),
) -> dict[str, StreamedSource] | None:
    """None where the image is the only input. `part_of` divides the lines of the training list."""
    hints = TableHints.from_options(config.options)
    is_trained = was_trained_on_columns(config)
    asked = _named_columns(config, hints)
    wants_columns = asked or "auto" in (config.images, config.text)
    may_choose = config.inferred is None and config.reading_version >= 3
    if not (is_trained or (may_choose and wants_columns)):
        return None
    train_list = lists["train"]
    columns = train_list.columns(_with_trained_target(config, train_list), Training())
    if columns.lists_labels and asked:
        raise FeedlineError(f"{train_list.file} has only images and labels, and no {asked[0]}.")
    if not (is_trained or asked or (columns.has_labels and columns.further_inputs)):
        return None

    tables, list_notes = _tables(lists, with_all_cells(columns), config, part_of)
    train = tables["train"]
    refuse_ids_in_several_parts(train, train.path_name, train_list.head.paths)
    if not is_trained:
        asked = [find_column(name, train.names, "dataset.images or dataset.text") for name in asked]
        reasons = _reasons_to_leave_out(train, train_list, columns, asked, config)
        config = _with_inputs(config, train, reasons)
        if left_out := [f"{name} ({why})" for name, why in reasons.items() if why]:
            list_notes.append(f"Left out: {listing(left_out)}. dataset.categorical keeps one.")
    train.notes = [*notes, *list_notes]
    # The tables declare their targets, and a test list without them is never an error.
    config = replace(config, target=None if config.has_target else config.target, test_path=None)
    parts = {part: [table] for part, table in tables.items()}
    found = with_found_images(parts, config, root=options.root, extension=options.extension)
    sources = table_sources(found, config, hints)
    inputs = [field.name for field in sources["train"].fields if field.role == "input"]
    # A list of images alone gives a run that takes any images, and names them in its predictions.
    return None if inputs == [train.path_name] else sources


def was_trained_on_columns(config: DatasetConfig) -> bool:
    """Whether this is new data for a run that takes more than a table's one image."""
    if not saved.is_of_a_table(config.inferred):
        return False
    inputs = [one for one in saved.read_columns(config.inferred) if not one.is_target]
    return len(inputs) > 1 or not inputs[0].holds_images


def _named_columns(config: DatasetConfig, hints: TableHints) -> list[str]:
    lists = [names for names in (config.images, config.text) if isinstance(names, list)]
    return [name for names in (*lists, hints.numeric, hints.categorical) for name in names]


def _with_trained_target(config: DatasetConfig, image_list: ImageList) -> DatasetConfig:
    """New data is scored by the column that the run was trained on, wherever that now lies."""
    if config.target is not None or not saved.is_of_a_table(config.inferred):
        return config
    targets = [one.name for one in saved.read_columns(config.inferred) if one.is_target]
    if len(targets) == 1 and image_list.head.has_names and targets[0] in image_list.head.names:
        return replace(config, target=targets[0])
    return config


def _tables(
    lists: Mapping[str, ImageList], columns: Columns, config: DatasetConfig, part_of: PartOf | None
) -> tuple[dict[str, ListTable], list[str]]:
    train_list, notes = lists["train"], choice_of(columns)
    if config.has_target and not columns.has_labels:
        raise without_labels(train_list)
    lines_of = read_training_list(train_list, columns, config, part_of)
    if left_out := lines_of.pop(LEFT_OUT, None):
        notes.append(left_out_note(left_out))
    origins = dict.fromkeys(lines_of, (train_list, columns))
    for part in (part for part in PARTS[1:] if part in lists):
        held_out = with_all_cells(_held_out_columns(lists[part], columns, config))
        if part == "val" and config.has_target and not held_out.has_labels:
            raise without_labels(lists[part])
        lines_of[part] = read_part(lists[part], held_out, part)
        origins[part] = lists[part], held_out
    labelled = {
        part: lines.label_cells() for part, lines in lines_of.items() if origins[part][1].has_labels
    }
    targets = infer_targets(labelled, config) if labelled else {}
    tables = {
        part: ListTable(*origins[part], lines, targets.get(part))
        for part, lines in lines_of.items()
    }
    return tables, notes


def _held_out_columns(image_list: ImageList, training: Columns, config: DatasetConfig) -> Columns:
    """A test list may lack the labels, and the columns that the settings name with them."""
    head = image_list.head
    has_names = head.has_names and training.has_names
    if has_names and set(head.names) <= set(training.names) - set(training.label_names):
        return Columns(head.names, head.has_names, head.path_column)
    return image_list.columns(config, Training(columns=training))


def _reasons_to_leave_out(
    table: ListTable,
    image_list: ImageList,
    columns: Columns,
    asked: list[str],
    config: DatasetConfig,
) -> dict[str, str]:
    """What a list knows to be no input, beyond what a table does. Some need no note."""
    spoken_for = {table.path_name, *table.declared.targets, *asked}
    spoken_for |= {find_optional_column(name, table.names) or "" for name in config.drop}
    spoken_for |= {find_optional_column(name, table.names) or "" for name in config.split_columns}
    names = [name for name in table.names if name not in spoken_for]
    cells_of = first_filled(table, [table.path_name, *names])
    own_names = list(map(_file_name, cells_of.get(table.path_name, [])))
    reasons = {}
    for name in names:
        cells = cells_of.get(name)
        if cells is None:
            reasons[name] = ""
        elif columns.part is not None and name == columns.names[columns.part]:
            # The table reader splits by it, if it names nothing but parts.
            if not _names_only_parts(table, name):
                reasons[name] = "parts, for split.column"
        elif name in image_list.array_names:
            reasons[name] = "lists"
        elif all(map(is_image_name, cells)) and are_masks(name, cells):
            reasons[name] = "masks"
        elif all(map(is_image_name, cells)):
            is_bare = not any("/" in cell for cell in cells)
            if is_bare and list(map(_file_name, cells)) == own_names:
                reasons[name] = ""
        elif is_id(name):
            reasons[name] = "an id"
        elif is_other_label(name, columns.label_names):
            reasons[name] = "another label"
    return reasons


def _names_only_parts(table: ListTable, name: str) -> bool:
    pieces = (cells.columns[name] for cells in unparsed_cells(table, [name]))
    values = {value for piece in pieces for value in pc.unique(piece).drop_null().to_pylist()}
    return are_part_names(values) and "train" in parts_of(values).values()


def _file_name(cell: str) -> str:
    name = cell.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if is_image_name(name) else name


def _with_inputs(
    config: DatasetConfig, table: ListTable, left_out: Mapping[str, str]
) -> DatasetConfig:
    """The keys as a table needs them. The list's own image is an input unless it is dropped."""
    images, text = [table.path_name], config.text
    if isinstance(config.images, list):
        images += config.images
    elif config.images == "auto":
        others = [name for name in table.names if name not in {*left_out, *table.declared.targets}]
        cells_of = first_filled(table, others)
        images += [name for name, cells in cells_of.items() if all(map(is_image_name, cells))]
        text = "auto" if text is None else text
    images = list(dict.fromkeys(images))
    return replace(config, images=images, text=text, drop=[*config.drop, *left_out])
