"""Finds the files of a graph by their names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from feedline.data.formats.graphs.raw import AROUND, GraphOptions
from feedline.errors import FeedlineError, listing
from feedline.files.listing import FolderContents, entries, existing_path, list_folder
from feedline.files.names.parts import PART_SPELLINGS, PARTS, part_in
from feedline.files.system import entry_is_folder, is_file, is_folder

_TABLE = (
    r"\.(csv|tsv|txt|tab|dat|parquet|pq|arff|json|jsonl|ndjson"
    r"|feather|arrow|xlsx|xls|ods|sqlite|db)"
)
#: For each role, the word in a table's name that gives it. The first that fits counts.
_ROLE_WORDS = {
    "edges": r"edges|edge.?list|edge.?index|edge|links|relationships|relations",
    "labels": r"labels?|classes|targets?",
    "nodes": r"nodes?|node.?list|vertices|features|feats?|attributes",
    "graphs": r"graphs|graph.?properties|properties",
}
_EDGE_LIST = re.compile(r".*\.(edges|edgelist)")
_TU_KINDS = (
    *("A", "graph_indicator", "graph_labels", "graph_attributes"),
    *("node_labels", "node_attributes", "edge_labels", "edge_attributes"),
)
_PART_WORD = re.compile("|".join(sorted(PART_SPELLINGS, key=len, reverse=True)), re.IGNORECASE)
_PLANETOID = re.compile(r"ind\..+\.(allx|graph)")
#: Archives and PyTorch Geometric put the files a few folders down, as in MUTAG/MUTAG/raw.
_DEPTH, _MOST_FOLDERS = 2, 4
#: A folder with more is one of images or the like, and is not listed to its end.
_MOST_ENTRIES = 200


@dataclass(frozen=True)
class GraphFiles:
    layout: Literal["tables", "linqs", "tu", "planetoid"]
    #: By their roles. Tables of nodes go by their parts, such as `train`, or begin with `AROUND`.
    paths: dict[str, Path]


def find_graph(path: Path, options: GraphOptions) -> GraphFiles:
    found = list(graphs_at(path, options))
    if len(found) > 1:
        firsts = [next(iter(files.paths.values())) for files in found]
        raise FeedlineError(
            f"{path} holds several graphs. Name one of these with dataset=graph dataset.path=: "
            f"{listing(firsts)}"
        )
    if not found:
        raise FeedlineError(
            f"There is no graph at {path}. dataset=graph reads a folder with tables such as "
            "nodes.csv and edges.csv, with NAME.content and NAME.cites, or with TU's NAME_A.txt. "
            "For tables of other names: dataset.path=NODES dataset.edges_path=EDGES"
        )
    if found[0].layout == "planetoid":
        raise FeedlineError(
            f"{path} holds Planetoid's files, which are pickles, and a pickle is never loaded. "
            "Use the original files of LINQS, such as cora.content and cora.cites, or load them "
            "yourself and give the Data object to dataset=python."
        )
    return found[0]


def graphs_at(path: Path, options: GraphOptions) -> Iterator[GraphFiles]:
    """A file stands for the graph that it is part of."""
    if not is_file(path):
        yield from _below(path, options, _DEPTH)
        return
    names = list_folder(path.parent).files
    own = [files for files in _of_known_sets(path.parent, names) if path in files.paths.values()]
    if own and not options.edges_path:
        yield own[0]
        return
    siblings = _by_role(path.parent, names)
    if path in siblings["edges"] and not options.edges_path:
        siblings["edges"] = [path]
    else:
        siblings = {
            role: [file for file in files if file != path] for role, files in siblings.items()
        }
        siblings["nodes"] = [path]
    yield from _of_tables(siblings, options)


def other_parts(table: Path) -> dict[str, Path]:
    """The tables beside it whose names differ only in the part, as train.csv does from test.csv."""
    if not part_in(table.name):
        return {}
    pattern = _PART_WORD.sub("*", table.name)
    return {
        f"{AROUND} {name}": table.parent / name
        for name in list_folder(table.parent).files
        if name != table.name and _PART_WORD.sub("*", name) == pattern
    }


def _below(folder: Path, options: GraphOptions, depth: int) -> Iterator[GraphFiles]:
    contents = _contents(folder)
    found = list(_of_known_sets(folder, contents.files))
    if not found:
        found = list(_of_tables(_by_role(folder, contents.files), options))
    yield from found
    # Beside tables or class folders, a graph in a folder is not what the path stands for.
    has_tables = any(_is_table(name) and not _is_remark(name) for name in contents.files)
    if not found and depth and not has_tables and len(contents.folders) <= _MOST_FOLDERS:
        for name in contents.folders:
            yield from _below(folder / name, options, depth - 1)


def _contents(folder: Path) -> FolderContents:
    inside = entries(folder, _MOST_ENTRIES) if is_folder(folder) else []
    return FolderContents(
        [entry.name for entry in inside if entry_is_folder(entry)],
        [entry.name for entry in inside if not entry_is_folder(entry)],
    )


def _of_known_sets(folder: Path, names: list[str]) -> Iterator[GraphFiles]:
    path_of = {name.removesuffix(".gz"): folder / name for name in names}
    for name, path in path_of.items():
        if name.endswith(".content") and (cites := path_of.get(f"{name[:-8]}.cites")):
            yield GraphFiles("linqs", {"content": path, "cites": cites})
        elif name.endswith(".NODE.paper.tab"):
            if cites := path_of.get(name.replace(".NODE.paper.", ".DIRECTED.cites.")):
                yield GraphFiles("linqs", {"content": path, "cites": cites})
        elif name.endswith("_A.txt") and f"{name[:-6]}_graph_indicator.txt" in path_of:
            kinds = {kind: f"{name[:-6]}_{kind}.txt" for kind in _TU_KINDS}
            yield GraphFiles("tu", {kind: path_of[n] for kind, n in kinds.items() if n in path_of})
    if pickles := list(filter(_PLANETOID.fullmatch, names)):
        yield GraphFiles("planetoid", {"graph": folder / pickles[0]})


def _is_table(name: str) -> bool:
    return re.search(rf"{_TABLE}(\.gz)?$", name.lower()) is not None


def _is_remark(name: str) -> bool:
    return name.casefold().startswith(("readme", "licen", "citing"))


def _by_role(folder: Path, names: list[str]) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {role: [] for role in (*_ROLE_WORDS, "parts")}
    for name in names:
        lower = name.lower().removesuffix(".gz")
        if _EDGE_LIST.fullmatch(lower):
            files["edges"].append(folder / name)
        elif _is_table(name):
            stem = lower.rpartition(".")[0]
            roles = (
                role
                for role, words in _ROLE_WORDS.items()
                if re.search(rf"(?<![a-z])({words})(?![a-z])", stem)
            )
            if role := next(roles, "parts" if part_in(name) else None):
                files[role].append(folder / name)
    return files


def _of_tables(files: dict[str, list[Path]], options: GraphOptions) -> Iterator[GraphFiles]:
    edges, labels = files["edges"], files["graphs"] or files["labels"]
    if options.edges_path:
        edges = [existing_path(options.edges_path, "dataset.edges_path")]
    if options.labels_path:
        labels = [existing_path(options.labels_path, "dataset.labels_path")]
    nodes = [file for file in files["nodes"] or files["parts"] if file not in (*edges, *labels)]
    if not edges or not (nodes or labels):
        return
    paths = {part_in(file.name) or "train": file for file in nodes}
    if len(nodes) == 1:
        paths = {"train": nodes[0]}
    are_parts = len(paths) == len(nodes) and "train" in paths
    for candidates, key in (
        (edges, "edges_path"),
        ([] if are_parts else nodes, "path"),
        (labels, "labels_path"),
    ):
        if len(candidates) > 1:
            raise FeedlineError(
                f"{candidates[0].parent} holds {listing([file.name for file in candidates])}. "
                f"Name one of them: dataset=graph dataset.{key}=FILE"
            )
    paths = {part: paths[part] for part in PARTS if part in paths} | {"edges": edges[0]}
    yield GraphFiles("tables", paths | ({"labels": labels[0]} if labels else {}))
