"""What a model is given for a node or a graph."""

import numpy as np
import pytest
import torch
from graph_helpers import first_batch, network, write_network, write_tables
from helpers import refusal
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline.data.fields.graph.structure import Graph
from feedline.data.loading.loader import Loader
from feedline.data.sampling.neighbourhoods import draw_neighbourhoods
from feedline.doctor.examples import ExampleSource

SAMPLED = "dataset.neighbours=[3,2]"


def graph_of(lists):
    """A node's only feature is its number."""
    starts = np.cumsum([0, *map(len, lists)])
    sources = np.array([source for sources in lists for source in sorted(sources)], np.int32)
    nodes = np.arange(len(lists), dtype=np.float32)[:, None]
    return Graph(nodes, starts, sources, np.empty((len(sources), 0), np.float32))


@given(st.lists(st.sets(st.integers(0, 7)), min_size=8, max_size=8), st.integers(0, 2**64 - 1))
def test_a_neighbourhood_is_of_real_edges_and_is_the_same_in_any_batch(lists, seed):
    graph, centres = graph_of(lists), np.array([5, 0, 3])
    drawn = draw_neighbourhoods(graph, centres, (3, 2), seed)
    names, (sources, targets) = drawn.nodes[:, 0].astype(int), drawn.edge_index
    assert names[drawn.centres].tolist() == centres.tolist()
    first_hop = sources[targets < len(centres)]
    for rows, most in ((drawn.centres, 3), (first_hop, 2)):
        for row in rows:
            neighbours = names[sources[targets == row]].tolist()
            assert len(set(neighbours)) == len(neighbours) == min(most, len(lists[names[row]]))
            assert set(neighbours) <= lists[names[row]]
    alone = draw_neighbourhoods(graph, centres[1:2], (3, 2), seed)
    assert np.array_equal(alone.nodes, drawn.nodes[drawn.owners == 1])


def test_all_neighbours_are_equally_likely():
    graph = graph_of([range(7)] * 7000)
    drawn = draw_neighbourhoods(graph, np.arange(7000), (5,), seed=1)
    assert np.bincount(drawn.nodes[7000:, 0].astype(int)) == pytest.approx([5000] * 7, rel=0.03)


def trees(loader, epoch):
    """The features in each sample's neighbourhood."""
    return {
        position: batch.inputs["x"][batch.inputs["batch"] == row].tolist()
        for batch in loader.batches(epoch)
        for row, position in enumerate(batch.ids.tolist()[: batch.share])
    }


def test_workers_ranks_and_the_batch_size_change_no_neighbourhood():
    overrides = [*write_network(edges=200), SAMPLED]
    with feedline.load([*overrides, "loader.num_workers=0", "loader.batch_size=5"]) as data:
        expected = trees(data.train, 1)
        assert expected != trees(data.train, 2)
        assert trees(data.val, 1) == trees(data.val, 2)
        of_ranks = [trees(data.train.with_pipeline(rank=rank, ranks=3), 1) for rank in range(3)]
        assert sum(map(len, of_ranks)) == len(expected) == 32
        assert of_ranks[0] | of_ranks[1] | of_ranks[2] == expected
    with feedline.load([*overrides, "loader.num_workers=2", "loader.batch_size=7"]) as data:
        assert trees(data.train, 1) == expected


@pytest.mark.parametrize("neighbours", ["dataset.neighbours=all", SAMPLED])
def test_a_validation_nodes_features_are_seen_and_its_label_never(neighbours):
    nodes, edges = network()
    nodes["split"] = ["train"] * 30 + ["val"] * 10

    def batches(**changes):
        changed = nodes.copy()
        for name, values in changes.items():
            changed.loc[30:, name] = values
        data = feedline.load([*write_tables(nodes=changed, edges=edges), neighbours])
        return data.inputs[0].state, [
            next(loader.batches()).inputs for loader in (data.train, data.val)
        ]

    state, inputs = batches()
    torch.testing.assert_close(batches(label="a")[1], inputs, rtol=0, atol=0)
    other_state, other_inputs = batches(size=1000.0, colour="green")
    assert not torch.equal(other_inputs[0]["x"], inputs[0]["x"])
    assert other_state == state


def test_unlabelled_nodes_are_neighbours_but_no_samples():
    nodes, edges = network()
    nodes.loc[20:, "label"] = None
    data = feedline.load(write_tables(nodes=nodes, edges=edges))
    assert data.samples == {"train": 16, "val": 4, "test": 0, "skipped": 20}
    inputs = first_batch(data).inputs
    assert len(inputs["x"]) == 40 and inputs["edge_index"].max() >= 20


def test_a_large_graph_is_sampled(monkeypatch):
    monkeypatch.setattr("feedline.data.formats.graphs.source._MOST_WHOLE_NODES", 39)
    assert feedline.load(write_network()).spec.inputs[0].details["neighbours"] == [10, 5]


def test_flags_and_counts_keep_their_zeros_and_measurements_are_standardised():
    nodes, edges = network()
    nodes = nodes.assign(
        size=np.arange(40.0) * 1.5 + 100, word=[0, 0, 0, 8] * 10, flag=[1, 1, 1, 0] * 10
    )
    data = feedline.load([*write_tables(nodes=nodes, edges=edges), "split.val=0"])
    size, word, flag = first_batch(data).inputs["x"].T[:3]
    assert (size.mean().item(), size.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-5)
    assert word[:4].tolist() == pytest.approx([0, 0, 0, 1]) and flag[:4].tolist() == [1, 1, 1, 0]


def test_a_format_may_give_graphs_as_dicts_which_are_stored_ragged():
    graphs = [{"x": np.ones((size, 2)), "edge_index": [[0], [size - 1]]} for size in (2, 4, 3)]
    labels = feedline.Field("label", "categories", "target")
    source = ExampleSource({feedline.Field("g", "graph"): graphs, labels: list("aba")}, 3)
    source.worth_storing, source.files = True, [__file__]
    data = feedline.load(["split.val=0"], dataset=source)
    assert data.access.scan.store
    (batch,) = Loader(data.access.sampler(np.arange(3)), data.train.pipeline).batches()
    assert batch.inputs["edge_index"].tolist() == [[0, 2, 6], [1, 5, 8]]
    graphs[1]["edge_index"] = [[0], [4]]
    refusal(
        ["loader.cache=off", "dataset.on_error=skip", "dataset.max_skipped=0"],
        "not among the 4",
        dataset=source,
    )
