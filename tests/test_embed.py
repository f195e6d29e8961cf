from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import parcels, write_file
from tiny_encoder import seen, tiny_encoder

import feedline
from feedline.doctor.examples import examples
from feedline.inference.embed import embed
from feedline.nn.heads import ModelParts

SHORT = ["trainer.max_steps=1"]


def test_the_three_files_hold_what_the_head_takes_and_keep_a_place_for_damage(folder, cli):
    run = feedline.train([*folder, *SHORT]).folder
    for name in ("a/.png", "a/0.png", "b/015x.png", "c/z.png"):
        Path("photos", name).write_bytes(b"no image")
    command = ["embed", f"run={run}", "input=photos"]
    status, output = cli(*command)
    assert (status, Path("embeddings.parquet").exists()) == (1, False)
    assert "dataset.on_error=skip" in output
    skipping = ["dataset.on_error=skip", "dataset.max_skipped=1", "loader.batch_size=8"]
    for name in ("x.parquet", "x.csv", "x.npy", "x.npy"):
        status, output = cli(*command, *skipping, f"output={name}")
        assert (status, output.count("No embedding for")) == (0, 3), output
    trained = feedline.load_run(run)
    predicted = trained.predict("photos", skipping)
    matrix, table = np.load("x.npy"), pd.read_parquet("x.parquet")
    text = pd.read_csv("x.csv", index_col="id")
    for ids in (table["id"], text.index, pd.read_csv("x.ids.csv")["id"]):
        assert list(ids) == list(predicted["id"])
    is_read = predicted["prediction"].notna().to_numpy()
    assert list(table["embedding"].notna()) == list(is_read)
    assert np.array_equal(np.stack(table["embedding"][is_read]), matrix[is_read])
    assert np.array_equal(text.to_numpy(np.float32), matrix, equal_nan=True)
    probabilities = trained.model.head(torch.tensor(matrix)).softmax(1).detach()
    np.testing.assert_allclose(probabilities, predicted.iloc[:, -3:].astype(float), atol=1e-5)


def test_only_embeddings_are_replaced(table, cli):
    run = feedline.train([*table, *SHORT]).folder
    parcels().to_parquet("mine.parquet")
    np.save("mine.npy", np.zeros(3))
    for name in ("mine.csv", "other.ids.csv"):
        write_file(name, "id,note\n1,mine\n")
    refusals = {
        "table.csv": "is the input",
        "x.txt": "must end in",
        **dict.fromkeys(("mine.parquet", "mine.npy", "mine.csv", "other.npy"), "something other"),
    }
    for name, reason in refusals.items():
        status, output = cli("embed", f"run={run}", "input=table.csv", f"output={name}")
        assert (status, reason in output) == (1, True), output
    assert "pretrained model" in cli("embed", "input=table.csv")[1]


def test_a_rows_vector_is_its_own_whatever_the_batch_and_keeps_its_index():
    frame = parcels().set_index(np.arange(60)[::-1] + 100)
    run = feedline.load_run(
        feedline.train([*SHORT, "model=table", "model.members=4"], dataset=frame).folder
    )
    whole, four = embed(run, frame), embed(run, frame[3:7])
    assert list(whole.index) == list(frame.index)
    np.testing.assert_allclose(four.iloc[:, 1:], whole.iloc[3:7, 1:], atol=1e-5)
    assert len(whole.iloc[:, 1:].drop_duplicates()) == 60


@pytest.mark.parametrize("example", examples(), ids=str)
def test_every_task_input_and_model_gives_vectors(example):
    result = feedline.train([*example.overrides, *SHORT], dataset=example.source(48))
    run = feedline.load_run(result.folder)
    vectors = embed(run, example.source(48))
    assert list(vectors["id"]) == list(dict.fromkeys(run.predict(example.source(48)).iloc[:, 0]))
    assert vectors.shape[1] > 2
    assert np.isfinite(vectors.iloc[:, 1:]).all(axis=None)


def test_windows_of_several_series_have_ids_of_one_type(cli):
    frame = parcels(80, shop=["east", "west"], kind=np.arange(80) / 7)
    frame.to_csv("t.csv", index=False)
    settings = ["dataset.path=t.csv", "dataset.series=shop", "dataset.window=4", "model=sequence"]
    run = feedline.train([*settings, "dataset.target=kind", "dataset.horizon=1", *SHORT]).folder
    assert cli("embed", f"run={run}", "input=t.csv")[0] == 0
    ids = list(pd.read_parquet("embeddings.parquet")["id"])
    assert ids == list(map(str, feedline.load_run(run).predict("t.csv")["id"]))
    assert "east+1" in ids


def test_maps_are_pooled_over_pixels_and_sequences_over_steps():
    features = torch.arange(24.0).reshape(2, 3, 4)
    linear, convolution = torch.nn.Linear(4, 2), torch.nn.Conv1d(3, 2, 1)
    assert torch.equal(ModelParts(linear, linear).embed(features), features.mean(1))
    assert torch.equal(ModelParts(convolution, convolution).embed(features), features.mean(2))


def test_a_pretrained_model_needs_no_run_and_no_labels(folder, cli, monkeypatch):
    model = tiny_encoder(monkeypatch)
    assert cli("embed", *model[:-1], "input=photos", "output=all.csv")[0] == 0
    everything = pd.read_csv("all.csv", index_col="id")
    seen()
    feedline.train([*folder, *model, *SHORT, "model.freeze=true", "loader.batch_size=2"])
    assert seen() < 15

    # A list that leaves out some labels, and one beside a folder that leaves out some files.
    files = list(everything.index)
    labels = ["" if at % 7 == 0 else "xy"[at % 2] for at in range(30)]
    pd.DataFrame({"image": files, "label": labels}).to_csv("some.csv", index=False)
    assert cli("embed", *model, "input=some.csv", "output=some.npy")[0] == 0
    np.testing.assert_allclose(np.load("some.npy"), everything, atol=1e-5)
    Path("photos/a").rename("flat")
    write_file("flat.csv", "image,label\n" + "".join(f"00{at}.png,{at % 2}\n" for at in range(8)))
    assert cli("embed", *model, "input=flat", "output=flat.npy")[0] == 0
    np.testing.assert_allclose(np.load("flat.npy"), everything[:10], atol=1e-5)
