"""The TU format: many graphs, in files of numbers with a line for each graph, node or edge."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.formats.graphs.raw import (
    ABSENT,
    Features,
    GraphOptions,
    RawGraph,
    Samples,
    refuse_columns,
    target_of,
)
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.source import Field
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.errors import FeedlineError, counted

_LARGEST_FEATURE = np.finfo(np.float32).max


def read_tu(paths: Mapping[str, Path], config: DatasetConfig, options: GraphOptions) -> RawGraph:
    refuse_columns("TU files", ["label", "attributes"], config)
    if options.samples == "nodes":
        raise FeedlineError(
            "dataset.samples=nodes does not fit TU files, whose targets are by graph."
        )
    indicator = _whole_numbers(paths["graph_indicator"], config, columns=1)[:, 0]
    if not len(indicator) or indicator.min() < 0:
        raise FeedlineError(f"{paths['graph_indicator']} must give each node's graph, from 1 on.")
    graph_ids, graph_of = np.unique(indicator, return_inverse=True)
    ends = _whole_numbers(paths["A"], config, columns=2).T
    # The format counts from 1, but some writers count the graphs or the nodes from 0.
    first = min(graph_ids[0], 1)
    are_nodes_from_0 = 0 in ends and len(indicator) not in ends
    ends -= 0 if are_nodes_from_0 else 1
    ends[(ends < 0) | (ends >= len(indicator))] = ABSENT

    samples, notes = Samples(pa.array(graph_ids).cast(pa.string())), []
    if kind := _kind_of_target(paths, config):
        values = _numbers(paths[kind], config)
        graphs = int(graph_ids[-1] - first + 1)
        _check_lines(paths[kind], len(values), graphs, "graph")
        samples.targets = _targets(values[graph_ids - first], kind)
        if empty := graphs - len(graph_ids):
            notes.append(f"{counted(empty, 'graph')} without nodes: left out.")
    if kind == "graph_labels" and "graph_attributes" in paths and not config.inferred:
        notes.append("The graphs have attributes too. To predict those: dataset.target=attributes")
    return RawGraph(
        _features("node", len(indicator), paths, config),
        ends.astype(np.int32),
        _features("edge", ends.shape[1], paths, config),
        samples,
        graph_of,
        notes=notes,
        inferred={"target": kind},
    )


def _kind_of_target(paths: Mapping[str, Path], config: DatasetConfig) -> str | None:
    if config.inferred:
        return config.inferred["target"] if config.inferred["target"] in paths else None
    if not config.has_target:
        return None
    kinds = ["graph_labels", "graph_attributes"]
    if config.target:
        kinds = ["graph_attributes" if config.target == "attributes" else "graph_labels"]
    elif label_form(config) is LabelForm.NUMBERS:
        kinds.reverse()
    if kind := next((kind for kind in kinds if kind in paths), None):
        return kind
    name = paths["A"].name.replace("_A.txt", f"_{kinds[0]}.txt")
    raise FeedlineError(f"{paths['A'].parent} has no {name}, which would hold the targets.")


def _targets(values: np.ndarray, kind: str) -> dict[Field, pa.Array]:
    if kind == "graph_labels" and values.shape[1] == 1:
        return target_of("label", _as_texts(values[:, 0]))
    name = "label" if kind == "graph_labels" else "attribute"
    names = [name] if values.shape[1] == 1 else [f"{name}_{n}" for n in range(values.shape[1])]
    columns = map(pa.array, np.ascontiguousarray(values.T))
    return {Field(n, "numbers", "target"): column for n, column in zip(names, columns, strict=True)}


def _features(owner: str, count: int, paths: Mapping[str, Path], config: DatasetConfig) -> Features:
    """The attributes and then the labels, in the order of PyTorch Geometric."""
    features = Features.none(count)
    if path := paths.get(f"{owner}_attributes"):
        values = _numbers(path, config)
        _check_lines(path, len(values), count, owner)
        features = Features.numbered([values.astype(np.float32)], "attribute_")
    if path := paths.get(f"{owner}_labels"):
        values = _numbers(path, config)
        _check_lines(path, len(values), count, owner)
        for place, column in enumerate(values.T):
            name = f"label_{place}" if values.shape[1] > 1 else "label"
            features.categories[name] = pa.chunked_array([_as_texts(column)])
    features.are_declared = True
    return features


def _as_texts(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers, from_pandas=True).cast(pa.string())


def _check_lines(path: Path, lines: int, expected: int, noun: str) -> None:
    if lines != expected:
        raise FeedlineError(
            f"{path} has {counted(lines, 'line')}, but there are {counted(expected, noun)}. "
            "One of the files is cut short, or is of another data set."
        )


def _whole_numbers(path: Path, config: DatasetConfig, columns: int) -> np.ndarray:
    numbers = _numbers(path, config, columns)
    if not ((numbers == numbers.round()) & (np.abs(numbers) < 2**53)).all():
        raise FeedlineError(f"{path} must hold ids, which are whole numbers.")
    return numbers.astype(np.int64)


def _numbers(path: Path, config: DatasetConfig, columns: int | None = None) -> np.ndarray:
    """A row for each line. The files match by line, so a damaged one cannot be skipped."""
    file, pieces = TextFile.from_config(path, config), []
    for piece in file.pieces():
        if text := file.decode(piece).replace(",", " ").strip():
            lines = text.splitlines()
            columns = columns or len(lines[0].split())
            numbers = _parsed(lines, columns)
            if numbers is None:
                unfit = (
                    number
                    for number, line in file.lines(piece)
                    if _parsed([line.replace(",", " ").strip() or "?"], columns) is None
                )
                place = f"{path}, line {next(unfit, piece.line):,}"
                raise FeedlineError(f"{place}: it is not {counted(columns, 'number')}.")
            pieces.append(numbers)
    return np.concatenate(pieces) if pieces else np.empty((0, columns or 1))


def _parsed(lines: list[str], columns: int) -> np.ndarray | None:
    """None unless each line that is not blank has so many numbers."""
    trimmed = pc.ascii_trim_whitespace(pa.array(lines))
    rows = pc.ascii_split_whitespace(trimmed.filter(pc.not_equal(trimmed, "")))
    if (pc.list_value_length(rows).to_numpy() != columns).any():
        return None
    try:
        numbers = pc.ascii_ltrim(rows.flatten(), "+").cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return None if (np.abs(numbers) > _LARGEST_FEATURE).any() else numbers.reshape(-1, columns)
