"""From a source to its scan: the first look, the codecs, the store, and the pass over the data."""

import gc
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.cache import CacheEntry, entry_if_writable
from feedline.config.schema import Config, DatasetConfig
from feedline.config.traits import store_settings
from feedline.data.columns.rows import Rows
from feedline.data.fields.base import CodecContext, FieldCodec
from feedline.data.reading.combined import CombinedSource
from feedline.data.reading.probe import first_look, warn_of_doubts
from feedline.data.reading.readers import SourceReader
from feedline.data.reading.scan_result import ScanResult, revision_in
from feedline.data.reading.scanner import Scanner, ScanOptions
from feedline.data.store.builder import StoreBuilder
from feedline.data.store.key import StoreKey, data_version
from feedline.errors import FieldsInDoubt
from feedline.runtime import machine
from feedline.runtime.workers import forks

log = logging.getLogger(__name__)
_MOST_AUTO_WORKERS = 16
#: So few samples are read before a worker has started.
_FEW_SAMPLES = 256
#: For a smaller sample, the trip from another process costs more than it saves.
_SMALL_SAMPLE_BYTES = 10_000
#: Gives what the codecs of a source go by, given its examples.
ContextFor = Callable[[CombinedSource, Rows], CodecContext]


@dataclass(frozen=True)
class ProbedSource:
    """A source with its codecs, which have seen some examples."""

    reader: SourceReader
    context: CodecContext
    context_for: ContextFor

    @property
    def source(self) -> CombinedSource:
        return self.reader.source

    def with_source(self, revised: CombinedSource) -> "ProbedSource":
        if revised.layout.probed_groups != self.source.layout.probed_groups:
            return probe(revised, self.context.config, self.context_for)
        return _with_codecs(revised, self.context.examples, self.context_for)


def probe(source: CombinedSource, config: Config, context_for: ContextFor) -> ProbedSource:
    try:
        examples = first_look(source, config)
    except FieldsInDoubt:
        source = source.revised()
        examples = first_look(source, config)
    probed = _with_codecs(source, examples, context_for)
    if not probed.context.saved:
        warn_of_doubts(source, examples)
    return probed


def _with_codecs(source: CombinedSource, examples: Rows, context_for: ContextFor) -> ProbedSource:
    context = context_for(source, examples)
    groups = [] if source.keeps_samples else source.layout.groups
    by_column: dict[str, FieldCodec] = {}
    for codec_class in dict.fromkeys(group.codec for group in groups):
        of_class = [group for group in groups if group.codec is codec_class]
        by_column |= {codec.column: codec for codec in codec_class.for_groups(of_class, context)}
    codecs = [by_column[group.column] for group in groups]
    return ProbedSource(SourceReader(source, codecs), context, context_for)


def choose_workers(probed: ProbedSource, asked: int | str, processes_on_machine: int) -> int:
    """How many read the source."""
    if asked != "auto":
        return int(asked)
    source, examples = probed.source, probed.context.examples
    is_few = source.is_indexed and source.size < _FEW_SAMPLES
    if is_few and not any(codec.is_costly for codec in probed.reader.codecs):
        return 0
    are_small = examples.size() < _SMALL_SAMPLE_BYTES * len(examples)
    if source.runs_user_code and (are_small or not forks()):
        return 0
    return min(max(machine.cores() // processes_on_machine, 1), _MOST_AUTO_WORKERS)


def open_cache_entry(probed: ProbedSource, config: Config) -> CacheEntry | None:
    """The folder for this source's store, unless it is to have none."""
    source = probed.source
    if not (source.could_be_stored and may_be_cached(source, config)):
        return None
    key = store_key(probed.reader, source.opened.config, source.layout.task.codec)
    return entry_if_writable(key.name, config.loader.cache_limit)


def may_be_cached(source: CombinedSource, config: Config) -> bool:
    is_wanted = config.loader.uses_cache and config.dataset.limit is None
    return is_wanted and not source.runs_user_code and source.stamp.total_bytes > 0


def store_key(reader: SourceReader, dataset: DatasetConfig, *target_codecs: type) -> StoreKey:
    """All that the decoded inputs depend on and, with its codec, the target."""
    source = reader.source
    settings = [
        store_settings(dataset),
        dataset.split_columns,
        source.opened.code_digest,
        [field.name for field in source.train.fields],
        # A mask that is drawn from shapes has the values of a trained run's classes.
        [list(map(str, field.names)) for field in source.train.fields if field.role == "target"],
        reader.store_key(),
    ]
    codec_classes = [*map(type, reader.codecs), *target_codecs]
    return StoreKey(settings, data_version(source.stamp.digest, codec_classes))


def scan(
    probed: ProbedSource, options: ScanOptions, entry: CacheEntry | None
) -> tuple[ProbedSource, ScanResult]:
    """The source comes back too, since the scan may have revised its fields."""
    if entry is None:
        return _scan(probed, options, None)
    source, dataset = probed.source, options.dataset
    with entry.building():
        title = f"{dataset.format}: {dataset.path}"
        builder = StoreBuilder(
            entry, title, source.stamp.total_bytes, part_is_useful=source.is_indexed
        )
        if stored_progress := builder.progress:
            probed = _as_stored(probed, stored_progress)
            if stored_progress["codecs"] != repr(probed.reader.store_key()):
                builder.restart()  # The revision brought a codec that the store's name lacks.
        return _scan(probed, options, builder)


def _scan(
    probed: ProbedSource, options: ScanOptions, builder: StoreBuilder | None
) -> tuple[ProbedSource, ScanResult]:
    try:
        return probed, Scanner(probed.reader, options, builder).run()
    except FieldsInDoubt:
        log.info("The data changes further on, so all of it is read to settle the types.")
    probed = probed.with_source(probed.source.revised())
    if builder:
        # The first scanner has the targets mapped, and Windows does not remove a mapped file.
        gc.collect()
        builder.restart()
    return probed, Scanner(probed.reader, options, builder).run()


def _as_stored(probed: ProbedSource, stored_progress: dict[str, Any]) -> ProbedSource:
    """With the fields that the store was built with."""
    source, revision = probed.source, revision_in(stored_progress)
    if revision is None or source.facts.is_revised:
        return probed
    # A whole store saves the format its pass over all the data, unless the source must be read.
    as_stored = source.with_facts(revision)
    is_whole = stored_progress["content_digest"] is not None
    if is_whole and as_stored.layout.probed_groups == source.layout.probed_groups:
        return probed.with_source(as_stored)
    return probed.with_source(source.revised())
