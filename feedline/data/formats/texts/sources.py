"""The sources of `dataset=text`: lines in one of their forms, or a file for each text."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.opening import open_table
from feedline.data.formats.tables.schema import Schema, table_schema
from feedline.data.formats.tables.source import TableSource
from feedline.data.formats.tables.table_file import Declared, TableFile
from feedline.data.formats.texts.documents import document_sources, is_remark
from feedline.data.formats.texts.first_words import FirstWordLines
from feedline.data.formats.texts.lines import FastTextLines, TabbedLines
from feedline.data.formats.texts.new_data import ANY_NAMES, as_trained
from feedline.data.formats.texts.opening import Layout, open_lines, table_format
from feedline.data.formats.texts.recognition import (
    holds_documents,
    is_named_like_table,
    may_hold_lines,
)
from feedline.data.formats.texts.roles import Roles
from feedline.data.source import IndexedSource, StreamedSource
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.errors import FeedlineError, listing
from feedline.files.listing import files_by_part

log = logging.getLogger(__name__)


class CorpusSource(TableSource):
    """Lines are read as a table is, so that splits, `keep=` and `like=` find their columns."""

    @property
    def inferred(self) -> Any:  # type: ignore[override]
        return super().inferred | ANY_NAMES


def text_sources(
    config: DatasetConfig, *, layout: Layout = "auto", header: Auto | bool = "auto"
) -> Mapping[str, IndexedSource | StreamedSource]:
    """A source for each part. A trained run takes its new data from tables too."""
    paths, trained = config.paths(), Roles.of_run(config.inferred)
    if config.inferred is not None and trained is None:
        raise FeedlineError("This run takes more than texts, so its input must be a table.")
    if layout == "files" or (layout == "auto" and holds_documents(paths["train"], config)):
        return document_sources(paths, config)
    files = {part: _data_files(part_files) for part, part_files in files_by_part(paths, ()).items()}
    if trained:
        tables = {
            part: [_open_new(path, config, trained, layout, header) for path in part_files]
            for part, part_files in files.items()
        }
        if isinstance(first_table := tables["train"][0], TabbedLines | FirstWordLines):
            log.info(f"{first_table.notes[0]} dataset.layout=plain reads whole lines.")
        return corpus_sources(tables, config, trained)

    first = open_lines(files["train"][0], config, None, layout, header)
    roles, has_first_words = first.roles, isinstance(first.table, FirstWordLines)
    if config.has_target and roles.label is None:
        raise _no_labels(first.table.path)
    tables = {
        part: [
            first.table
            if path == first.table.path
            else open_lines(
                path, config, roles, layout, header, expects_first_words=has_first_words
            ).table
            for path in part_files
        ]
        for part, part_files in files.items()
    }
    all_tables = (table for part_tables in tables.values() for table in part_tables)
    if roles.label and config.has_target and any(map(_has_several_labels, all_tables)):
        first.table.declared = Declared(label_lists=frozenset([roles.label]))
        return corpus_sources(tables, config, roles)
    return corpus_sources(tables, config, roles, has_classes=first.has_classes)


def corpus_sources(
    tables: Mapping[str, Sequence[TableFile]],
    config: DatasetConfig,
    roles: Roles,
    *,
    has_classes: bool = False,
) -> dict[str, CorpusSource]:
    parts, notes = dict(tables), list(tables["train"][0].notes)
    if config.has_target and roles.label:
        for part, part_tables in tables.items():
            lacking = [table for table in part_tables if roles.label not in table.readable_names]
            if lacking and part == "test" and config.test_path is None:
                del parts["test"]
                notes.append(f"{lacking[0].path} has no labels, and is not scored.")
            elif lacking and not any(table.declared.targets for table in lacking):
                raise _no_labels(lacking[0].path)
    unused = [name for name in roles.names if name not in (*roles.texts, roles.label)]
    if config.inferred is None and (unasked := _unasked(unused, config)):
        notes.append(f"Left out: the columns {listing(unasked)}. dataset=csv can learn from them.")
    schema = corpus_schema(parts["train"], config, roles, has_classes=has_classes)
    all_tables = [table for part_tables in parts.values() for table in part_tables]
    return {part: CorpusSource(parts[part], schema, all_tables, notes) for part in parts}


def corpus_schema(
    tables: Sequence[TableFile], config: DatasetConfig, roles: Roles, *, has_classes: bool
) -> Schema:
    """The texts are the inputs. Only whether the labels are numbers is left to infer."""
    if config.inferred is not None:
        return table_schema(tables, None, config, TableHints())
    targets = [roles.label] if roles.label and config.has_target else []
    config = replace(
        config,
        target=targets[0] if targets else "none",
        text=list(roles.texts),
        images=[],
        drop=[name for name in roles.names if name not in (*roles.texts, *targets)],
    )
    are_classes = has_classes and label_form(config) in (LabelForm.ANY, LabelForm.ONE_LABEL)
    return table_schema(
        tables, None, config, TableHints(categorical=targets if are_classes else ())
    )


def _unasked(names: list[str], config: DatasetConfig) -> list[str]:
    return [name for name in names if name not in (*config.drop, *config.split_columns)]


def _data_files(files: list[Path]) -> list[Path]:
    """Without the descriptions and scripts that lie beside them."""
    data = [file for file in files if may_hold_lines(file) and not is_remark(file.name)]
    return data or list(filter(is_named_like_table, files)) or files


def _open_new(
    path: Path, config: DatasetConfig, trained: Roles, layout: Layout, header: Auto | bool
) -> TableFile:
    if layout == "auto" and (is_named_like_table(path) or table_format(path, config)):
        return as_trained(open_table(path, config, header=header), config.inferred)
    return open_lines(path, config, trained, layout, header).table


def _has_several_labels(table: TableFile) -> bool:
    return isinstance(table, FastTextLines) and table.has_several_labels()


def _no_labels(path: Path) -> FeedlineError:
    return FeedlineError(
        f"{path} has no labels. Expected label<TAB>text or __label__x text on each line, or a "
        "column that dataset.target names. dataset.layout=first_word takes each line's first "
        "word for its label, dataset=csv reads other delimiters, and "
        "dataset.target=none loads texts without labels."
    )
