"""The files of graphs, as people save them."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from graph_helpers import (
    both_ways,
    edges_of,
    first_batch,
    load_all,
    network,
    write_network,
    write_tables,
    write_tu,
)
from helpers import refusal, write_file
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline.config.compose import compose
from feedline.data.formats.graphs.building import build, unpacked
from feedline.data.formats.graphs.raw import Features, RawGraph, Samples

NODES = "id,size,label\n10,1.5,a\n30,2.5,b\n20,0.5,a\n75,3.5,b\n"
PAIRS = both_ways((10, 30), (30, 20))
DATASET = compose([]).config.dataset
CONTENT = "p1\t0\t1\t1\tAI\n7\t1\t0\t0\tDB\nsmith99\t0\t0\t1\tAI\n"


def counts_of(data):
    return data.source.train.graph_field.counts


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("edges.csv", "source,target\n10,30\n30,20\n"),
        ("edges.csv", ",dst,src\n0,30.0,10\n1,20.0,30\n"),
        ("tx_edgelist.csv", "txId1,txId2\n10,30\n30,20\n"),
        ("links.tsv", "from_id\tto_id\n10\t30\n30\t20\n"),
        ("edges.txt", "# Directed graph\n# FromNodeId\tToNodeId\n10\t30\n30\t20\n"),
        ("net.edges", "10 30\n30   20\n"),
        ("net.edgelist", "# a remark on the edges\n10 30\n\n30 20\n"),
        ("net.edgelist", "10 30\r\n30 20\r\n"),
        ("edges.csv", "10,30\r\n30,20"),
        ("edges.jsonl", '{"u": 10, "v": 30}\n{"u": 30, "v": 20}\n'),
    ],
)
def test_ids_with_gaps_are_keys_in_any_list_of_edges(name, text):
    write_file(f"net/{name}", text)
    data = load_all(write_tables(nodes=NODES))
    assert data.config.dataset.format == "graph"
    assert edges_of(data) == PAIRS
    assert data.spec.shape == (1,) and "edge_attr" not in first_batch(data).inputs


@pytest.mark.parametrize("header", ["", "source,target\n", "who,whom\n"])
def test_ids_may_be_text(header):
    nodes = "name,size,label\nann,1,a\n007,2,b\n7,3,a\nbob,4,b\n"
    edges = f"{header}ann,bob\nbob,007\nann,7\n"
    data = load_all(write_tables(nodes=nodes, edges=edges))
    assert edges_of(data) == both_ways(("ann", "bob"), ("bob", "007"), ("ann", "7"))
    assert counts_of(data)["dangling_edges"] == 0


@pytest.mark.parametrize("first", [0, 1])
def test_without_ids_the_edges_name_rows(first):
    edges = f"src,dst\n{first},{first + 2}\n"
    data = load_all(write_tables(nodes="size,label\n0.5,a\n0.7,b\n0.2,a\n", edges=edges))
    assert edges_of(data) == both_ways((first, first + 2))


def test_the_index_of_pandas_does_not_pass_for_ids_from_1():
    nodes = pd.DataFrame({"node_id": range(1, 41), "size": 0.5, "label": ["a", "b"] * 20})
    overrides = write_tables(edges="source,target\n1,2\n2,3\n")
    nodes.to_csv("net/nodes.csv")
    assert edges_of(load_all(overrides)) == both_ways((1, 2), (2, 3))


def test_every_container_gives_the_same_graph():
    nodes, edges = network()
    expected = first_batch(load_all(write_tables(nodes=nodes, edges=edges))).inputs
    nodes.to_parquet("people.parquet")
    Path("pairs.gz").write_bytes(gzip.compress(edges.to_csv(index=False).encode()))
    inputs = first_batch(
        load_all(["dataset.path=people.parquet", "dataset.edges_path=pairs.gz"])
    ).inputs
    assert all(torch.equal(inputs[name], expected[name]) for name in expected)


def test_faulty_edges_are_counted_and_reported(cli):
    edges = "source,target\n10,30\n10,30\n30,10\n20,20\n30,99\n,10\n30,20\n"
    overrides = write_tables(nodes=NODES, edges=edges)
    data = load_all(overrides)
    assert edges_of(data) == PAIRS
    assert counts_of(data) == {
        **{"nodes": 4, "edges": 2, "dangling_edges": 2},
        **{"self_loops": 1, "repeated_edges": 1, "isolated_nodes": 1},
    }
    status, output = cli("train", *overrides, "trainer.max_epochs=1", "split.val=0.5")
    assert status == 0
    for note in ("2 edges to a node that does not", "1 self-loop", "1 repeated edge", "1 isolated"):
        assert note in output


@given(st.lists(st.tuples(st.integers(-1, 5), st.integers(0, 5)), max_size=30), st.booleans())
def test_building_keeps_each_edge_once_with_its_first_features(pairs, directed):
    pairs = [(0, 1), *pairs]
    ends = np.array(pairs, np.int32).T
    numbers = Features(["line"], [np.arange(len(pairs), dtype=np.float32)[:, None]])
    raw = RawGraph(Features.none(6), ends, numbers, Samples(pa.array("abcdef")))
    arrays = build(raw, DATASET, directed=directed)
    expected = {}
    for listed in [pairs] if directed else [pairs, [pair[::-1] for pair in pairs]]:
        for line, (source, target) in enumerate(listed):
            if source != target and min(source, target) >= 0:
                expected.setdefault((source, target), line)
    targets = np.repeat(np.arange(6), np.diff(arrays["starts"]))
    built = list(zip(arrays["sources"], targets, strict=True))
    assert dict(zip(built, arrays["edge_features"][:, 0], strict=True)) == expected
    assert len(built) == len(expected)
    assert unpacked(arrays)[0]["counts"]["isolated_nodes"] == 6 - len({*np.ravel([*expected])})


def test_direction_weights_and_attributes():
    edges = "kind,target,source,weight\nx,30,10,0.5\ny,20,30,4\n"
    data = load_all([*write_tables(nodes=NODES, edges=edges), "dataset.directed=true"])
    inputs = first_batch(data).inputs
    assert edges_of(data) == [(10, 30), (30, 20)]
    assert inputs["edge_weight"].tolist() == [0.5, 4]
    assert inputs["edge_attr"].tolist() == [[-1, 1, 0], [1, 0, 1]]
    plain = first_batch(load_all(write_tables(edges="10 30 2\n30 20 3\n"))).inputs
    assert sorted(plain["edge_weight"].tolist()) == [2, 2, 3, 3]


def test_labels_may_be_in_a_table_of_their_own():
    """As in the Elliptic data set."""
    overrides = write_tables(
        txs_features="10,0.1,0.2\n30,0.3,0.1\n20,0.5,0.9\n75,0.2,0.4\n",
        txs_classes="txId,class\n75,2\n30,unknown\n10,1\n20,2\n5,1\n",
        txs_edgelist="txId1,txId2\n10,30\n30,20\n",
    )
    data = load_all(overrides)
    batch = first_batch(data)
    assert data.classes == ["1", "2"] and data.spec.shape == (2,)
    assert (batch.ids.tolist(), batch.targets.tolist()) == ([0, 2, 3], [0, 1, 1])
    assert edges_of(data) == PAIRS


@pytest.mark.parametrize("name", ["label", "Label"])
def test_a_copy_of_the_labels_among_the_nodes_is_no_feature(name):
    nodes, edges = network()
    labels = nodes[["id", "label"]].rename(columns={"label": name})
    data = load_all(write_tables(nodes=nodes, edges=edges, labels=labels))
    assert data.spec.shape == (3,)


def test_nodes_may_have_no_features():
    overrides = write_tables(labels="node,club\n10,a\n30,b\n20,a\n", edges="u,v\n10,30\n30,20\n")
    x = first_batch(load_all(overrides)).inputs["x"]
    assert x[:, 1].expm1().round().tolist() == [1, 2, 1]


def test_tables_of_parts_share_one_graph():
    nodes, edges = network()
    tables = {"train": nodes[:20], "val": nodes[20:30], "test": nodes[30:].drop(columns="label")}
    overrides = write_tables(edges=edges, **tables)
    assert compose(overrides).config.dataset.format == "csv"
    data = feedline.load(["dataset=graph", *overrides])
    assert data.samples == {"train": 20, "val": 10, "test": 0, "skipped": 10}
    assert counts_of(data)["dangling_edges"] == 0


def test_folders_of_parts_are_separate_graphs():
    write_network("set/train")
    write_network("set/test", count=10, edges=10, seed=1)
    data = feedline.load(["dataset.path=set"])
    assert data.samples == {"train": 32, "val": 8, "test": 10, "skipped": 0}
    sources, targets = next(data.test.batches()).inputs["edge_index"]
    assert torch.equal(sources < 40, targets < 40) and (sources >= 40).any()


def test_columns_of_the_split_are_no_features():
    nodes, edges = network()
    nodes["split"], nodes["town"] = ["train"] * 30 + ["val"] * 10, np.arange(40) // 4
    overrides = write_tables(nodes=nodes, edges=edges)
    data = feedline.load([*overrides, "dataset.drop=town"])
    assert data.splits.positions["val"].tolist() == list(range(30, 40)) and data.spec.shape == (3,)
    data = feedline.load([*overrides, "split.group=town"])
    assert len(set(data.splits.positions["val"] // 4)) == data.samples["val"] / 4
    assert data.spec.shape == (3,)


def test_masks_give_the_parts():
    nodes, edges = network()
    nodes = nodes.assign(train_mask=nodes.index < 20, val_mask=nodes.index >= 35)
    data = feedline.load(write_tables(nodes=nodes, edges=edges))
    assert data.samples == {"train": 20, "val": 5, "test": 0, "skipped": 15}
    assert data.spec.shape == (3,)


GRAPH_NODES = "graph_id,node_id,size\nm,0,1\nk,0,2\nm,1,3\nk,1,4\nk,2,5\n"
GRAPH_EDGES = "graph_id,src,dst\nk,0,2\nm,0,1\nk,1,2\n"


@pytest.mark.parametrize(
    "tables",
    [
        {"nodes": GRAPH_NODES, "graphs": "graph_id,label,count\nk,no,3\nm,yes,2\n"},
        {"nodes": GRAPH_NODES, "labels": "id,toxic\nk,no\nm,yes\n"},
        {"nodes": "graph_id,size,label\nm,1.5,yes\nk,2,no\nm,3,yes\nk,4,\nk,5,no\n"},
        {"graph_properties": "graph_id,label,num_nodes\nk,no,3\nm,yes,2\n"},
        {
            "nodes": "id,graph,size,y\n1,m,1,yes\n2,k,2,no\n3,m,3,yes\n4,k,4,no\n5,k,5,no\n",
            "edges": "source,target\n2,5\n1,3\n4,5\n1,2\n",
        },
    ],
)
def test_tables_of_whole_graphs(tables):
    data = load_all(write_tables(**{"edges": GRAPH_EDGES} | tables))
    batch = first_batch(data)
    found = {
        name: (data.classes[label], sorted(batch.inputs["degree"][batch.inputs["batch"] == row]))
        for row, ((name,), label) in enumerate(
            zip(data.keys(batch.ids.numpy()), batch.targets, strict=True)
        )
    }
    assert found == {"m": ("yes", [1, 1]), "k": ("no", [1, 1, 2])}


def test_labels_that_vary_within_a_graph_are_those_of_nodes():
    nodes = "graph_id,node_id,label\nm,0,a\nk,0,a\nm,1,b\nk,1,a\nk,2,b\n"
    overrides = write_tables(nodes=nodes, edges=GRAPH_EDGES)
    assert edges_of(load_all(overrides)) == both_ways(
        ("k/0", "k/2"), ("m/0", "m/1"), ("k/1", "k/2")
    )
    refusal([*overrides, "dataset.samples=graphs"], "nodes of graph m differ")


def test_damaged_rows_stop_the_run_or_are_skipped():
    nodes, edges = (table.to_csv(index=False) for table in network())
    overrides = write_tables(nodes=nodes + "n3,1,red,a\nn41,1\n", edges=edges)
    refusal(overrides, "2 samples cannot be read", "'n3' is listed more than once", "line 43")
    assert len(load_all([*overrides, "dataset.on_error=skip"]).skipped) == 2
    write_tables(nodes=nodes, edges=edges + "n1\n")
    refusal(overrides, "1 edge cannot be read", "edges.csv, line 82", "dataset.on_error=skip")
    assert "1 edge that cannot" in " ".join(load_all([*overrides, "dataset.on_error=skip"]).notes)


@pytest.mark.parametrize(
    ("tables", "setting", "expected"),
    [
        ({"edges": "source,target\nx,y\n"}, "seed=0", "None of the 1 edge"),
        ({"edges": "source\n10\n30\n"}, "dataset=graph", "an edge needs two"),
        ({"edges": ""}, "dataset=graph", "edges.csv"),
        (
            {"nodes": "size,label\n0.5,a\n1.5,b\n", "edges": "u,v\nx,y\n"},
            "seed=0",
            "dataset.node_id",
        ),
        ({"more_edges": "u,v\n10,20\n"}, "dataset=graph", "dataset.edges_path=FILE"),
        ({}, "dataset.edge_ends=[source,tagret]", "Did you mean target?"),
        ({"nodes": NODES + "5,1e300,a\n"}, "seed=0", "size holds a number beyond"),
        ({}, "dataset.drop=sise", "Did you mean size?"),
        ({}, "dataset.samples=graphs", "dataset.graph_id"),
        ({}, "dataset.window=3", "is for tables"),
        ({}, "loader.collate_fn=feedline:pad_collate", "their own batches"),
    ],
)
def test_mistakes_are_named(tables, setting, expected):
    usual = {"nodes": NODES, "edges": "source,target\n10,30\n"}
    refusal([*write_tables(**usual | tables), setting], expected)


def test_other_tables_are_recognised_as_before():
    overrides = write_tables(links="movieId,imdbId,year\n1,2,3\n4,5,6\n", features=NODES)
    assert compose(overrides).config.dataset.format == "csv"
    write_network()
    assert compose(["dataset.path=net/nodes.csv"]).config.dataset.format == "csv"


def test_planetoids_pickles_are_refused():
    for name in ("x", "allx", "graph"):
        write_file(f"Cora/raw/ind.cora.{name}", "\x80\x02")
    refusal(["dataset.path=Cora"], "pickle is never loaded", "cora.content")


def test_linqs_with_text_ids_and_absent_papers():
    write_file("set/citeseer/citeseer.content", CONTENT + "new\t1\t1\t0.5\t\n")
    write_file("set/citeseer/citeseer.cites", "p1\t7\nghost\tp1\n7\tsmith99\n7\t7\n")
    data = load_all(["dataset.path=set", "dataset.directed=true"])
    assert edges_of(data) == [("7", "p1"), ("smith99", "7")]
    assert first_batch(data).inputs["x"].tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 1], [1, 1, 0.5]]
    assert data.classes == ["AI", "DB"] and data.samples["train"] == 3
    assert (counts_of(data)["dangling_edges"], counts_of(data)["self_loops"]) == (1, 1)


def test_webkb_has_several_graphs_whose_ids_are_addresses():
    pages = ["http://www.cs.example.edu/", "http://www.cs.example.edu/~ann/a,b.html"]
    for name in ("cornell", "texas"):
        content = f"{pages[0]}\t0\t1\tcourse\n{pages[1]}\t1\t1\tstaff\n"
        write_file(f"WebKB/{name}.content", content)
        write_file(f"WebKB/{name}.cites", f"{pages[0]} {pages[1]}\n")
    write_file("WebKB/README", "Four universities.\n")
    shutil.make_archive("WebKB", "gztar", base_dir="WebKB")
    refusal(["dataset.path=WebKB.tar.gz"], "several graphs", "WebKB.tar.gz/WebKB/texas.content")
    data = load_all(["dataset=graph", "dataset.path=WebKB.tar.gz/WebKB/texas.content"])
    assert edges_of(data) == both_ways(tuple(pages))


def test_a_cut_line_of_linqs_is_damage():
    write_file("set/a.content", CONTENT + "p4\t0\tx\t1\tAI\np5\t0")
    write_file("set/a.cites", "p1 7\n")
    refusal(["dataset.path=set"], "a.content, line 4", "line 5: 2 cells, where a paper has 5")


def test_pubmeds_tab_files():
    declared = "cat=1,2,3:label\tnumeric:w-rat:0.0\tnumeric:w-use:0.0\tstring:summary"
    papers = (
        "12\tlabel=1\tw-use=1\tsummary=w-use\n34\tlabel=3\tw-rat=1.0\tw-use=1\tsummary=w-rat,w-use"
    )
    write_file("pubmed/data/Pubmed-Diabetes.NODE.paper.tab", f"NODE\tpaper\n{declared}\n{papers}\n")
    citations = "DIRECTED\tcites\nNO_FEATURES\n9\tpaper:34\t|\tpaper:12\n"
    write_file("pubmed/data/Pubmed-Diabetes.DIRECTED.cites.tab", citations)
    data = load_all(["dataset.path=pubmed", "dataset.directed=true"])
    assert (data.classes, edges_of(data)) == (["1", "3"], [(34, 12)])
    assert first_batch(data).inputs["x"].tolist() == [[0, 1], [1, 1]]


def test_tu_in_a_raw_folder_with_all_its_files():
    attributes = [f"{node / 10},  {-node}" for node in range(108)]
    data = load_all(write_tu("TU/SET/raw", node_attributes=attributes))
    batch = first_batch(data)
    assert data.classes == ["-1", "1"] and data.spec.shape == (5,)
    assert batch.targets[:4].tolist() == [1, 0, 0, 1]
    assert batch.inputs["ptr"][:3].tolist() == [0, 3, 7]
    assert batch.inputs["x"][:4, 2:].argmax(1).tolist() == [0, 1, 2, 0]
    assert batch.inputs["degree"][:7].tolist() == [2, 2, 2, 1, 2, 2, 1]
    assert batch.inputs["edge_attr"].shape[1] == 2


def test_tu_in_a_zip_with_padded_attributes_and_two_labels_for_each_node():
    """The attributes are written as in COX2, the labels as in Cuneiform, the remarks as in AIDS."""
    values = np.random.default_rng(0).normal(300, 200, (108, 2)).round(6)
    write_tu(
        node_attributes=[f"{first:10.6f},{second:10.6f}\r" for first, second in values],
        node_labels=[f"{node % 4}, {node % 3}" for node in range(108)],
        label_readme=["Node labels:", "\t0\tC"],
    )
    write_file("SET/README.txt", "README for dataset SET\n")
    shutil.make_archive("SET", "zip", base_dir="SET")
    x = first_batch(load_all(["dataset.path=SET.zip"])).inputs["x"]
    assert np.allclose(x[:, :2], (values - values.mean(0)) / values.std(0), atol=1e-4)
    assert x[5, 2:].tolist() == [0, 1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("first_graph", [0, 1])
@pytest.mark.parametrize("first_node", [0, 1])
def test_tu_files_may_count_from_0(first_graph, first_node):
    overrides = write_tu(
        leave_out=["node_labels", "edge_labels"],
        A=[f"{first_node + node}, {first_node + node + 1}" for node in (0, 2, 3)],
        graph_indicator=[first_graph + graph for graph in (0, 0, 1, 1, 1)],
        graph_labels=[1, 2],
    )
    assert first_batch(load_all(overrides)).inputs["degree"].tolist() == [1, 1, 1, 2, 1]


def test_tu_without_features_and_with_values_to_regress():
    values = [graph / 7 for graph in range(24)]
    overrides = write_tu(leave_out=["node_labels", "edge_labels"], graph_attributes=values)
    assert load_all(overrides).spec.task == "classification"
    for choice in ("dataset.target=attributes", "dataset.task=regression"):
        data = load_all([*overrides, choice])
        assert first_batch(data).targets.tolist() == pytest.approx(values)
        assert data.spec.shape == (2,)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"node_labels": [0] * 100}, "has 100 lines, but there are 108 nodes"),
        ({"graph_labels": [1, -1]}, "has 2 lines, but there are 24 graphs"),
        ({"A": ["1, 2", "2, 1", "3,"]}, "SET_A.txt, line 3: it is not 2 numbers"),
        ({"graph_indicator": [1, 1.5]}, "whole numbers"),
        ({"graph_indicator": [1] * 107 + [10**15]}, "1,000,000,000,000,000 graphs"),
        ({"leave_out": ["graph_labels"]}, "has no SET_graph_labels.txt"),
    ],
)
def test_tu_files_that_do_not_fit_together(files, expected):
    refusal(write_tu(**files), expected)


def test_the_store_is_used_until_a_file_changes(monkeypatch):
    monkeypatch.setattr("feedline.data.formats.graphs.opening._LEAST_STORED_BYTES", 0)
    overrides = write_tables(nodes=NODES, edges="u,v\n10,30\n30,20\n")
    assert edges_of(load_all(overrides)) == PAIRS
    with monkeypatch.context() as patch:
        patch.setattr("feedline.data.formats.graphs.opening.build", None)
        assert edges_of(load_all(overrides)) == PAIRS
    write_tables(edges="u,v\n10,75\n")
    assert edges_of(load_all(overrides)) == both_ways((10, 75))


def test_cora_and_mutag_have_their_published_sizes(public):
    cora = feedline.load([f"dataset.path={public}/graphs/cora.zip"])
    assert (counts_of(cora)["nodes"], counts_of(cora)["edges"]) == (2708, 5278)
    assert (cora.spec.shape, len(cora.classes)) == ((1433,), 7)
    assert first_batch(cora).inputs["x"].sum() == 49216
    mutag = feedline.load([f"dataset.path={public}/graphs/MUTAG"])
    assert [counts_of(mutag)[name] for name in ("graphs", "nodes", "edges")] == [188, 3371, 3721]
    assert mutag.spec.shape == (7,)
