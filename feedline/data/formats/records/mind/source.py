"""MindRecord files as streamed sources: a table if all fields are scalars, and else records."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.targets import check_field_count
from feedline.data.formats.records.mind.fields import MindSchema, labels_among
from feedline.data.formats.records.mind.header import Header
from feedline.data.formats.records.mind.shards import Shards, find_shards
from feedline.data.formats.records.mind.table import MindTable
from feedline.data.formats.records.source import RecordSource
from feedline.data.formats.tables.columns.saved import is_of_a_table
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.source import table_sources
from feedline.data.source import StreamedSource
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)


def mindrecord_sources(config: DatasetConfig, hints: TableHints) -> dict[str, StreamedSource]:
    """A source for each part of the data at `config.path`. `hints` are for a table."""
    shards = find_shards(config)
    first = shards.parts["train"][0]
    check_field_count(len(first.schema.columns), config, first.path)
    for headers in shards.parts.values():
        _check_alike(headers)
    for note in shards.notes:
        log.info(note)
    # New data is read the way that the run's own was.
    is_table = is_of_a_table(config.inferred) or not (
        first.schema.blob_fields or config.trained_kinds
    )
    if is_table:
        return _tables(shards, config, hints)
    if hints != TableHints():
        raise FeedlineError(
            "dataset.missing, numeric, categorical, decimal and day_first are for a table of "
            f"scalars, and {first.path} also has {listing(first.schema.blob_fields)}."
        )
    parts = _with_fields_of(first, shards.parts, config)
    schema = MindSchema([header for headers in parts.values() for header in headers], config)
    return {
        part: RecordSource([header.path for header in headers], schema, config)
        for part, headers in parts.items()
    }


def _check_alike(headers: Sequence[Header]) -> None:
    first = headers[0]
    for header in headers:
        ours, theirs = first.schema.columns.items(), header.schema.columns.items()
        if differing := sorted({name for name, _ in ours ^ theirs}):
            raise FeedlineError(
                f"{first.path} and {header.path} differ in the fields {listing(differing)}. "
                "Name one set of shards in dataset.path."
            )


def _with_fields_of(
    first: Header, parts: dict[str, list[Header]], config: DatasetConfig
) -> dict[str, list[Header]]:
    """A test part that was only found may lack fields, such as the label, and is then left out."""
    parts = {"train": parts["train"]} | parts
    if "test" in parts and config.test_path is None:
        test = parts["test"][0]
        if lacking := sorted(first.schema.columns.keys() - test.schema.columns.keys()):
            log.info(f"{test.path} has no {listing(lacking)}, and is not scored.")
            del parts["test"]
    _check_alike([headers[0] for headers in parts.values()])
    return parts


def _tables(shards: Shards, config: DatasetConfig, hints: TableHints) -> dict[str, StreamedSource]:
    first = shards.parts["train"][0]
    if config.target is None and config.inferred is None:
        labels = labels_among(_columns_in_order(first), config)
        if len(labels) == 1:
            config = replace(config, target=labels[0])
        elif not _keeps_order(first):
            log.warning(
                f"{first.path} keeps its fields in alphabetical order, so the last may not be the "
                "label. Name it with dataset.target."
            )
    tables = {
        part: [MindTable(header, _columns_in_order(header), config) for header in headers]
        for part, headers in shards.parts.items()
    }
    return table_sources(tables, config, hints)


def _keeps_order(header: Header) -> bool:
    """CsvToMR lists all columns as index fields, in the order that the CSV had."""
    return sorted(header.index_fields) == sorted(header.schema.scalar_fields)


def _columns_in_order(header: Header) -> list[str]:
    return list(header.index_fields) if _keeps_order(header) else header.schema.scalar_fields
