"""Groups, times, folds and rare classes."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import epoch, ids, labelled_images, refusal, rows_of, sides, text_table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import feedline
from benchmarks import formats
from feedline.config.schema import SplitConfig

SPLIT = SplitConfig(val=0.2, seed=0, shuffle=True, group="g", time=None, folds=None, fold=0)


def visits(count=400):
    """Patients with several rows each; one in five is ill."""
    patients = np.random.default_rng(0).integers(0, 100, count)
    return patients, (patients % 5 == 0).astype(int)


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), min_size=2),
    st.integers(2, 5),
    st.integers(0, 99),
    st.booleans(),
)
def test_no_group_is_on_both_sides_or_in_two_folds(samples, folds, seed, grouped):
    groups, strata = np.array(samples).T
    positions, validated = np.arange(len(groups)), []
    groups = groups if grouped else positions
    configs = [replace(SPLIT, folds=folds, fold=fold, seed=seed) for fold in range(folds)]
    for config in [*configs, replace(SPLIT, seed=seed)]:
        train, val = sides(positions, strata, config, groups if grouped else None)
        assert sorted([*train, *val]) == positions.tolist()
        assert not set(groups[train]) & set(groups[val])
        validated += val.tolist() * bool(config.folds)
    assert len(validated) == len(set(validated))


@pytest.mark.parametrize("grouped", [False, True])
def test_folds_are_even_and_stratified(grouped):
    patients, ill = visits()
    positions, keys = np.arange(400), patients if grouped else None
    folds = [sides(positions, ill, replace(SPLIT, folds=5, fold=at), keys)[1] for at in range(5)]
    assert sorted(np.concatenate(folds)) == positions.tolist()
    for fold in [*folds, sides(positions, ill, SPLIT, keys)[1]]:
        assert len(fold) == pytest.approx(80, abs=5 if grouped else 0)
        assert ill[fold].mean() == pytest.approx(ill.mean(), abs=0.06 if grouped else 0.013)


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_a_group_column_splits_a_table_and_is_no_feature(cache, small_shards):
    patients, ill = visits()
    lines = [f"P{one},{at / 7:.2f},{ill[at]}" for at, one in enumerate(patients)]
    lines[3] = "P1,1,2,3"
    table = text_table("\n".join(["Patient no,x,ill", *lines]), f"loader.cache={cache}")
    data = feedline.load([*table, "split.group=patient no", "dataset.on_error=skip"])
    assert not set(patients[ids(data.train)]) & set(patients[ids(data.val)])
    assert (data.spec.shape, data.samples["skipped"]) == ((1,), 1)
    refusal([*table, "split.group=nobody", "dataset.on_error=skip"], "matches no column")


def test_groups_in_paths_map_files_arrays_and_records():
    images, labels = labelled_images(60)
    patients = np.arange(60) // 4
    lines = ["file,label,patient"]
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = Path(f"p0_scans/{label}/p{patients[at]:02}_{at:02}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
        lines.append(f"{path},{label},{patients[at]}")
    Path("map.csv").write_text("\n".join(lines))
    np.savez("a.npz", images=images, labels=labels, patient=patients)
    records = (
        formats.example(
            {"image": [formats.png(image)], "label": [int(label)], "patient": [int(one)]}
        )
        for image, label, one in zip(images, labels, patients, strict=True)
    )
    Path("a.tfrecord").write_bytes(formats.framed(records))
    for overrides in (
        ["dataset.path=p0_scans", r"split.group=p(\d+)_"],
        ["dataset=mapfile", "dataset.path=map.csv", "split.group=patient"],
        ["dataset=tensors", "dataset.path=a.npz", "split.group=patient"],
        ["dataset=tfrecord", "dataset.path=a.tfrecord", "split.group=patient"],
    ):
        data = feedline.load(overrides)
        assert not set(patients[ids(data.train)]) & set(patients[ids(data.val)])
        assert Counter(labels[ids(data.val)]) == {0: 4, 1: 4, 2: 4}
        assert len(data.spec.inputs) == 1
    refusal(["dataset.path=p0_scans", r"split.group=case(\d+)"], "does not match", "p00_00.png")


def test_the_latest_rows_validate():
    days = np.random.default_rng(0).permutation(np.arange(100) // 4)
    lines = [
        f"{day + 1:02}/{1 + day // 20:02}/2024,{at % 7},{at % 2}" for at, day in enumerate(days)
    ]
    table = text_table("\n".join(["Sold on,x,y", *lines]))
    assert any("'split.time=Sold on'" in note for note in feedline.load(table).notes)
    for extra in ([], ["dataset.drop=Sold on"]):
        data = feedline.load([*table, "split.time=Sold on", "split.val=0.21", *extra])
        assert ids(data.val) == np.flatnonzero(days >= 20).tolist()
    refusal([*table, "split.time=x", "split.folds=3"], "split.time and split.folds")
    refusal([*table, "split.fold=3", "split.folds=3"], "folds count from 0")


def test_a_sweep_over_folds_gives_mean_and_spread(cli, table):
    settings = ["split.folds=3", "split.fold=0,1,2", "optimizer.lr=0,0.01", "trainer.max_epochs=1"]
    status, output = cli("train", "-m", *table, "model=mlp", *settings, "hydra.sweep.dir=cv")
    rows = [row for row in rows_of("cv/summary.csv") if row["optimizer.lr"] == "0.01"]
    scores = [float(row["val_accuracy"]) for row in rows]
    assert (status, len(scores)) == (0, 3)
    assert float(rows[0]["val_accuracy_mean"]) == pytest.approx(np.mean(scores))
    assert float(rows[0]["val_accuracy_std"]) == pytest.approx(np.std(scores, ddof=1))
    mean_loss = np.mean([float(row["val_log_loss"]) for row in rows])
    assert f"Over 3 of 3 folds: val_log_loss {mean_loss:.4f}" in output
    assert "optimizer.lr=0.01" in output.partition("best settings")[2]


def test_folds_that_are_scored_by_different_metrics_are_not_compared(cli, table):
    settings = ["split.folds=2", "split.fold=0,1", "trainer.monitor=rmse,r2", "trainer.max_steps=1"]
    _, output = cli("train", "-m", *table, "dataset.target=size", "model=mlp", *settings)
    assert "trainer.monitor=rmse" in output.partition("best settings")[2]


@pytest.fixture
def rare():
    random = np.random.default_rng(0)
    labels = (np.arange(1000) % 20 == 0).astype(int)
    lines = [f"{random.normal() + 1.2 * label:.3f},{label}" for label in labels]
    return text_table("\n".join(["x,y", *lines]), "model=mlp", "trainer.max_epochs=3")


def test_balanced_sampling_is_even_and_forgets_nothing(rare):
    data = feedline.load([*rare, "trainer.balance=sampling"])
    assert Counter(epoch(data.train)[2].tolist()) == {0: 400, 1: 400}
    assert {*ids(data.train, 0), *ids(data.train, 1)} == set(range(1000)) - set(ids(data.val))


def test_balancing_finds_the_rare_class(rare):
    plain = feedline.train([*rare, "trainer.metrics=[balanced_accuracy]"])
    assert plain.metrics["val_balanced_accuracy"] < 0.56
    for way in ("weights", "sampling"):
        result = feedline.train([*rare, f"trainer.balance={way}", "trainer.calibrate=false"])
        assert result.monitor == "balanced_accuracy"
        assert result.metrics["val_balanced_accuracy"] > 0.63
