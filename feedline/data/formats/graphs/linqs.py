"""The citation graphs of LINQS: NAME.content with NAME.cites, and PubMed's .tab files."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.graphs.raw import (
    UNREADABLE,
    Features,
    GraphOptions,
    RawGraph,
    Samples,
    left_out,
    refuse_columns,
    rows_of,
    target_of,
    unusable_ids,
)
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.errors import FeedlineError, counted
from feedline.files.reading import check_unpacked_size

_LINES_AT_ONCE = 512
#: A line with its number.
_Line = tuple[int, str]


class _Papers(NamedTuple):
    ids: list[str]
    labels: list[str | None]
    features: Features
    damaged: dict[int, str]


def read_linqs(paths: Mapping[str, Path], config: DatasetConfig, options: GraphOptions) -> RawGraph:
    refuse_columns("LINQS files", ["label"], config)
    if options.samples == "graphs":
        raise FeedlineError("dataset.samples=graphs does not fit LINQS files, which are one graph.")
    path, is_tab = paths["content"], ".NODE.paper.tab" in paths["content"].name
    papers = _read_tab(path, config) if is_tab else _read_content(path, config)
    ids = pa.array(papers.ids, pa.string())
    samples = Samples(ids, damaged=unusable_ids(ids, path, "node") | papers.damaged)
    if any(papers.labels):
        samples.targets = target_of("label", pa.array(papers.labels, pa.string()))
    pairs, damaged = _read_citations(paths["cites"], config, is_tab=is_tab)
    ends = rows_of(pa.array(pairs, pa.string()), ids).reshape(-1, 2).T
    ends[:, list(damaged)] = UNREADABLE
    return RawGraph(
        papers.features,
        ends,
        Features.none(ends.shape[1]),
        samples,
        notes=left_out(damaged, ends.shape[1], "edge", config),
        inferred={"features": len(papers.features.numbers)},
    )


def _lines(path: Path, config: DatasetConfig) -> Iterator[_Line]:
    file = TextFile.from_config(path, config)
    return chain.from_iterable(map(file.lines, file.pieces()))


def _in_groups(lines: Iterator[_Line]) -> Iterator[list[_Line]]:
    return iter(lambda: list(islice(lines, _LINES_AT_ONCE)), [])


def _cells(line: str) -> list[str]:
    return line.split("\t") if "\t" in line else line.split()


def _read_content(path: Path, config: DatasetConfig) -> _Papers:
    """A line has an id, the features and a label. One that ends after the features has none."""
    ids: list[str] = []
    labels: list[str | None] = []
    pieces, damaged = [], {}
    width = config.inferred["features"] if config.inferred else None
    for lines in _in_groups(_lines(path, config)):
        rows = [_cells(line) for _, line in lines]
        if width is None:
            width = _count_features(rows)
        elif not ids and not any(width < len(cells) <= width + 2 for cells in rows):
            raise FeedlineError(
                f"The run was trained on papers with {counted(width, 'feature')}, but those in "
                f"{path} have {_count_features(rows):,}."
            )
        check_unpacked_size(path, 4 * width * (len(ids) + len(rows)), config.max_record_bytes)
        piece = np.full((len(rows), width), np.nan, np.float32)
        for row, ((number, _), cells) in enumerate(zip(lines, rows, strict=True)):
            try:
                if not width < len(cells) <= width + 2:
                    raise ValueError(f"{len(cells):,} cells, where a paper has {width + 2:,}")
                piece[row] = _numbers(cells[1 : width + 1])
            except ValueError as error:
                damaged[len(ids)] = f"{path}, line {number:,}: {str(error)[:100]}."
            ids.append(cells[0].strip())
            labels.append(cells[-1].strip() if len(cells) == width + 2 else None)
        pieces.append(piece)
    if not pieces:
        raise FeedlineError(f"{path} is empty.")
    return _Papers(ids, labels, Features.numbered(pieces), damaged)


def _count_features(rows: list[list[str]]) -> int:
    """Unlabelled lines are one cell shorter, and may be the most."""
    counts = Counter(map(len, rows))
    usual = counts.most_common(1)[0][0]
    return max(usual - 1 if counts[usual + 1] > 1 else usual - 2, 0)


def _numbers(cells: list[str]) -> np.ndarray:
    digits = "".join(cells)
    if len(digits) == len(cells) and digits.isascii() and digits.isdecimal() and all(cells):
        return np.frombuffer(digits.encode(), np.uint8) - ord("0")  # This is ten times as fast.
    with np.errstate(over="ignore"):
        numbers = np.array(cells, np.float32)
    if np.isinf(numbers).any():
        raise ValueError("a feature is infinite")
    return numbers


def _read_tab(path: Path, config: DatasetConfig) -> _Papers:
    """The second line declares the words, as numeric:WORD:0.0. A paper has WORD=VALUE cells."""
    lines = _lines(path, config)
    _, (_, declared) = next(lines, None), next(lines, (0, ""))
    words = [cell.split(":")[1] for cell in declared.split("\t") if cell.startswith("numeric:")]
    if not 0 < len(words) <= config.max_columns:
        raise FeedlineError(f"{path} declares {len(words):,} words in its second line.")
    column_of = {word: column for column, word in enumerate(words)}
    papers = _Papers([], [], Features(words, [np.empty((0, len(words)), np.float32)]), {})
    for some_lines in _in_groups(lines):
        count = len(papers.ids) + len(some_lines)
        check_unpacked_size(path, 4 * len(words) * count, config.max_record_bytes)
        piece = np.zeros((len(some_lines), len(words)), np.float32)
        for row, (number, line) in enumerate(some_lines):
            paper, *cells = line.split("\t")
            values = dict(cell.partition("=")[::2] for cell in cells)
            papers.labels.append(values.pop("label", None))
            values.pop("summary", None)
            try:
                piece[row, [column_of[word] for word in values]] = _numbers(list(values.values()))
            except (KeyError, ValueError) as error:
                why = f"{path}, line {number:,}: {str(error)[:100]} is no word with a number."
                papers.damaged[len(papers.ids)] = why
            papers.ids.append(paper)
        papers.features.pieces.append(piece)
    return papers


def _read_citations(
    path: Path, config: DatasetConfig, *, is_tab: bool
) -> tuple[list[str | None], dict[int, str]]:
    """The citing and then the cited paper of each line, in one flat list."""
    pairs: list[str | None] = []
    damaged = {}
    for number, line in _lines(path, config):
        if is_tab and number <= 2:
            continue
        cells = [cell.strip() for cell in _cells(line)]
        # These have an id, paper:CITING, a bar and paper:CITED. The others name the cited first.
        ends = [cell.partition(":")[2] for cell in cells[1::2]] if is_tab else cells[::-1]
        if len(ends) != 2:
            damaged[len(pairs) // 2] = f"{path}, line {number:,}: it does not name two papers."
        pairs += ends if len(ends) == 2 else [None, None]
    return pairs, damaged
