"""Training on graphs, and every command on such a run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from graph_helpers import first_batch, load_all, network, write_network, write_tables, write_tu
from helpers import checkpoint, finish, refused, start, train_until, write_file
from pretended_device import pretending
from torch import nn

import feedline

SHORT = ["trainer.max_epochs=2", "loader.num_workers=0"]
SAMPLED = "dataset.neighbours=[3,2]"


@pytest.fixture
def geometric():
    return pytest.importorskip("torch_geometric")


def weighted_network():
    nodes, edges = network()
    nodes.loc[36:, "label"] = None
    return write_tables(nodes=nodes, edges=edges.assign(weight=np.arange(80) % 3 + 0.5))


KINDS = {
    "whole": weighted_network,
    "sampled": lambda: [*weighted_network(), SAMPLED, "loader.batch_size=8"],
    "graphs": lambda: [*write_tu(), "loader.batch_size=8"],
}


def test_the_edges_help_on_the_built_in_sample():
    gnn, mlp = (
        feedline.train(["dataset=graph", f"model={model}", "trainer.max_epochs=6"])
        for model in ("auto", "mlp")
    )
    assert gnn.metrics["val_accuracy"] > max(0.85, mlp.metrics["val_accuracy"] + 0.1)


def test_rings_are_told_from_paths_without_any_features():
    overrides = write_tu(count=60, leave_out=["node_labels", "edge_labels"])
    result = feedline.train([*overrides, "trainer.max_epochs=5", "loader.batch_size=8"])
    assert result.metrics["val_accuracy"] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_run_ends_with_the_same_weights(kind):
    overrides = [*KINDS[kind](), *SHORT]
    feedline.train([*overrides, "hydra.run.dir=unbroken"])
    train_until(overrides, 5)
    feedline.train(["resume=run", "loader.num_workers=2"])
    expected, actual = (checkpoint(run)["model"] for run in ("unbroken", "run"))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_two_ranks_train_as_one_does():
    overrides = [*KINDS["sampled"](), *SHORT, "model=gnn", "model.dropout=0", "optimizer=sgd"]
    process = start(*overrides, "trainer.devices=2", "hydra.run.dir=two")
    feedline.train([*overrides, "hydra.run.dir=one"])
    finish(process)
    torch.testing.assert_close(checkpoint("two")["model"], checkpoint("one")["model"])


def test_the_commands_name_nodes_by_their_ids(cli):
    nodes, edges = network()
    nodes.loc[36:, "label"] = None
    nodes.to_csv("people.csv", index=False)
    edges.to_csv("pairs.csv", index=False)
    overrides = ["dataset.path=people.csv", "dataset.edges_path=pairs.csv"]
    assert cli("check", *overrides, "output=checked")[0] == 0
    assert json.loads(Path("checked/check.json").read_bytes())["graph"]["nodes"] == 40
    result = feedline.train([*overrides, *SHORT, "hydra.run.dir=run"])
    assert cli("predict", "run=run", "input=people.csv")[0] == 0
    predicted = pd.read_csv("predictions.csv")
    assert predicted["id"].equals(nodes["id"])
    assert predicted["target"].isna().tolist() == [False] * 36 + [True] * 4
    validated = pd.read_csv("run/val_predictions.csv").merge(predicted, on="id")
    assert len(validated) == result.samples["val"]
    assert np.allclose(validated["probability_a_x"], validated["probability_a_y"], atol=1e-4)

    Path("sample.csv").write_text("id,label\nn39,a\nn37,a\n")
    assert cli("predict", "run=run", "input=people.csv", "like=sample.csv")[0] == 0
    assert (
        pd.read_csv("submission.csv")["label"].tolist()
        == predicted["prediction"][[39, 37]].tolist()
    )

    # A new graph has its rows and its columns in another order, and no labels.
    write_tables("new", nodes=nodes[["colour", "size", "id"]][::-1], edges=edges)
    anew = result.predict("new").set_index("id").loc[nodes["id"]]
    assert np.allclose(anew["probability_a"], predicted["probability_a"], atol=1e-4)
    assert result.evaluate("people.csv")["samples"] == 36
    write_tables("renamed", nodes=nodes.rename(columns={"label": "kind"}), edges=edges)
    assert result.evaluate("renamed", ["dataset.target=kind"]) == result.evaluate("people.csv")
    assert feedline.load_run("run").embed("new").shape == (40, 65)
    status, output = cli("explain", "run=run")
    assert status and "cannot be explained" in output
    write_tu()
    assert "cannot be matched" in cli("predict", "run=run", "input=SET")[1]


def test_the_nodes_of_one_part_keep_their_neighbours_in_the_others(cli):
    nodes, edges = network()
    test = nodes[30:].drop(columns="label")
    overrides = write_tables(train=nodes[:20], valid=nodes[20:30], test=test, edges=edges)
    result = feedline.train(["dataset=graph", *overrides, *SHORT, "hydra.run.dir=run"])
    expected = result.predict("net")[30:]
    expected.to_csv("net/test_predictions.csv")
    predicted = result.predict("net/test.csv")
    assert predicted["id"].tolist() == test["id"].tolist()
    assert np.allclose(predicted["probability_a"], expected["probability_a"], atol=1e-5)
    assert result.evaluate("net/valid.csv")["loss"] == pytest.approx(result.metrics["val_loss"])

    write_tables("alone", nodes=nodes[5:], edges=edges)
    assert "to a node that is not in the input" in cli("predict", "run=run", "input=alone")[1]


def test_papers_with_other_words_are_refused(cli):
    for name, words in (("old", "0\t1"), ("new", "0\t1\t1\t0")):
        papers = "".join(f"{paper}\t{words}\t{'ab'[paper % 2]}\n" for paper in range(20))
        write_file(f"{name}/a.content", papers)
        write_file(f"{name}/a.cites", "1\t2\n")
    feedline.train(["dataset.path=old", *SHORT, "hydra.run.dir=run"])
    status, output = cli("predict", "run=run", "input=new")
    assert status and "papers with 2 features" in output and "have 4" in output


def test_check_names_the_features_that_give_the_target_away(cli):
    nodes, edges = network(count=100)
    nodes = nodes.assign(code=nodes.index % 2, word=nodes["label"] + "x")
    nodes.loc[:9, "label"] = None
    _, output = cli("check", *write_tables(nodes=nodes, edges=edges))
    assert "give the target away: code, word." in output


def test_folds_of_graphs_predict_for_a_set_that_lacks_a_kind_of_node():
    result = feedline.train([*write_tu(), *SHORT, "split.folds=2", "split.fold=all"])
    assert pd.read_csv(result.folder / "oof.csv")["id"].tolist() == list(range(1, 25))
    write_tu("NEW", count=2, node_labels=[2] * 7, leave_out=["graph_labels"])
    write_tu("MORE", count=3, node_labels=[2] * 7 + [0, 1, 5, 0, 1])
    new, more = result.predict("NEW"), result.predict("MORE")
    assert new["id"].tolist() == [1, 2]
    assert np.allclose(new["probability_1"], more["probability_1"][:2], atol=1e-5)


@pytest.mark.parametrize("kind", ["whole", "graphs"])
def test_an_export_takes_raw_features(kind, cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    overrides = KINDS[kind]()
    result = feedline.train([*overrides, *SHORT, "hydra.run.dir=run"])
    assert cli("export", "run=run")[0] == 0
    data = load_all(overrides)
    graph, given = data.source.train.graph, first_batch(data).inputs
    given = {name: values.numpy() for name, values in given.items()}
    if kind == "whole":
        given["x"][:, 0], given["edge_attr"] = graph.nodes[:, 0], graph.edge_features
    names = [one["name"] for one in json.loads(Path("model.onnx.json").read_bytes())["inputs"]]
    (output,) = onnxruntime.InferenceSession("model.onnx").run(None, {n: given[n] for n in names})
    expected = result.predict(overrides[0].partition("=")[2]).filter(like="probability_")
    assert np.allclose(output, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["whole", "sampled"])
def test_a_step_on_nodes_never_waits_for_the_device(kind):
    with pretending("cuda") as device:
        feedline.train([*KINDS[kind](), *SHORT, "trainer.device=cuda", "trainer.precision=fp32"])
    assert device.waits
    assert device.waits_within("_train_epoch", but_not_within=["first_batch", "log"]) == []


def test_a_head_can_be_trained_alone_on_other_classes():
    feedline.train([*write_network(), *SHORT, "hydra.run.dir=first"])
    nodes, edges = network()
    overrides = write_tables(nodes=nodes.assign(label=list("wxyz") * 10), edges=edges)
    feedline.train(
        [*overrides, *SHORT, "model.weights=first", "model.freeze=true", "hydra.run.dir=next"]
    )
    before, after = checkpoint("first", "best")["model"], checkpoint("next")["model"]
    assert torch.equal(before["encoder.weight"], after["encoder.weight"])
    assert len(after["head.weight"]) == 4


def test_mistakes_about_the_model(table):
    refused([*table, "model=gnn"], "takes graphs")
    refused([*write_network(), SAMPLED, "model=gnn", "model.layers=3"], "further than the 2 hops")


def test_a_geometric_module_gives_what_it_gives_on_the_whole_graph(geometric):
    overrides = weighted_network()
    ready = ["model=python", "model.factory=torch_geometric.nn:GCN"]
    result = feedline.train([*overrides, *SHORT, *ready, "hydra.run.dir=run"])
    run = feedline.load_run("run", trust=True)
    graph = first_batch(feedline.load(overrides)).inputs
    expected = run.model(graph["x"], graph["edge_index"], graph["edge_weight"]).softmax(1)
    assert np.allclose(result.predict("net")["probability_b"], expected[:, 1].detach(), atol=1e-5)
    assert len(run.embed("net")) == 40


@pytest.mark.parametrize("neighbours", ["dataset.neighbours=all", SAMPLED])
def test_a_module_may_cache_its_edges_and_work_in_place(geometric, neighbours):
    class Plain(nn.Module):
        cached = False

        def __init__(self, in_channels, out_channels):
            super().__init__()
            self.conv = geometric.nn.GCNConv(in_channels, out_channels, cached=self.cached)

        def forward(self, x, edge_index):
            return self.conv(x * 2, edge_index)

    class Thrifty(Plain):
        cached = True

        def forward(self, x, edge_index):
            return self.conv(x.mul_(2), edge_index)

    overrides = [*write_network(), *SHORT, neighbours]
    write_network("other", seed=1)
    plain, thrifty = (feedline.train(overrides, model=model) for model in (Plain, Thrifty))
    assert thrifty.metrics["val_loss"] == plain.metrics["val_loss"]
    assert thrifty.predict("other").equals(plain.predict("other"))


def modules(layers):
    class WithBatch(nn.Module):
        def __init__(self, num_node_features, num_classes, edge_dim):
            super().__init__()
            self.conv = layers.GATv2Conv(num_node_features, num_classes, edge_dim=edge_dim)

        def forward(self, x, edge_index, edge_attr, batch):
            return layers.global_add_pool(self.conv(x, edge_index, edge_attr), batch)

    class WithData(WithBatch):
        def forward(self, data):
            assert data.y is None and data.num_graphs == int(data.batch.max()) + 1
            return super().forward(data.x, data.edge_index, data.edge_attr, data.batch)

    steps = [
        (layers.GCNConv(3, 2), "x, edge_index -> x"),
        (layers.global_max_pool, "x, batch -> x"),
    ]
    return {
        "batch": WithBatch,
        "data": WithData,
        "nodes": layers.GraphSAGE,
        "sequential": layers.Sequential("x, edge_index, batch", steps),
    }


@pytest.mark.parametrize("form", ["batch", "data", "nodes", "sequential"])
def test_geometric_modules_on_whole_graphs(geometric, form):
    result = feedline.train(
        [*write_tu(), "trainer.max_epochs=1"], model=modules(geometric.nn)[form]
    )
    assert len(result.predict("SET")) == 24


def test_a_module_that_wants_more_is_told_what_there_is():
    class WithPlaces(nn.Linear):
        def forward(self, x, edge_index, pos):
            return x

    refused(write_network(), "takes pos", "edge_attr", model=WithPlaces(3, 2))


def test_data_objects(geometric):
    def ring(size, **further):
        nodes = torch.arange(size)
        edge_index = torch.stack([nodes, nodes.roll(1)])
        return geometric.data.Data(x=torch.randn(size, 2), edge_index=edge_index, **further)

    graphs = [ring(3 + index % 2, y=torch.tensor([index % 2])) for index in range(20)]
    result = feedline.train(SHORT, dataset={"train": graphs[:14], "val": graphs[14:]})
    assert (result.samples["train"], result.samples["val"]) == (14, 6)
    assert len(result.predict([ring(5), ring(2)])) == 2

    rows = torch.arange(20)
    one = ring(20, y=rows / 7, train_mask=rows < 8, val_mask=rows >= 15)
    data = feedline.load([], dataset=one)
    assert data.spec.task == "regression"
    assert data.samples == {"train": 8, "val": 5, "test": 0, "skipped": 7}
