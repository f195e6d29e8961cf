import gzip
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import epoch, ids, refusal, sides, text_table, write_folder
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, SubsetRandomSampler

import feedline
from feedline.config.schema import SplitConfig
from feedline.data.columns import positions
from feedline.data.columns.rows import Rows
from feedline.data.sampling import choice, views
from feedline.data.sampling.order import EpochSampler, OrderPlan, in_groups
from feedline.data.sampling.split import stratified_sample
from feedline.data.targets.stored import TARGET
from feedline.runtime.randomness import hashed, key

SORTED = "x,y\n" + "".join(f"{at}.5,{'abc'[at // 1000]}\n" for at in range(3000))


def order(sampler, epoch):
    groups = sampler.groups(epoch, 0, len(sampler), 7)
    return [position for group in groups for position in group.tolist()]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.floats(0, 0.9), st.integers(0, 99))
def test_a_split_is_a_stratified_partition(sizes, share, seed):
    strata = np.repeat(range(len(sizes)), sizes)
    config = SplitConfig(
        val=share, seed=seed, shuffle=True, group=None, time=None, folds=None, fold=0
    )
    train, val = sides(np.arange(len(strata)), strata, config)
    assert sorted([*train, *val]) == list(range(len(strata)))
    assert set(strata[train]) == set(strata)
    if min(sizes) * (1 - share) >= 2:
        assert (
            np.abs(np.bincount(strata[val], minlength=len(sizes)) - share * np.array(sizes)).max()
            < 2
        )


@given(
    st.integers(0, 300),
    st.integers(1, 20),
    st.integers(1, 100),
    st.sampled_from(["indexed", "blocked"]),
)
def test_an_order_is_a_permutation_that_repeats(count, block, window, kind):
    sampler = EpochSampler(np.arange(count) * 3, OrderPlan(kind, block, window), seed=1)
    assert isinstance(sampler, SubsetRandomSampler)
    assert sorted(sampler) == list(range(0, 3 * count, 3))
    assert list(sampler) == order(sampler, 0)
    assert count < 20 or list(sampler) != order(sampler, 1)


def test_seed_and_epoch_are_not_added():
    first, second = (EpochSampler(np.arange(50), OrderPlan("indexed"), seed) for seed in (0, 1))
    assert order(first, 1) != order(second, 0)


def test_only_the_split_seed_moves_the_split(folder):
    val = ids(feedline.load(folder).val)
    assert val == sorted(val)
    assert (
        ids(feedline.load([*folder, "seed=5", "loader.cache=off", "loader.batch_size=4"]).val)
        == val
    )
    assert ids(feedline.load([*folder, "split.seed=1"]).val) != val


def test_a_count_and_the_last_samples(table):
    data = feedline.load([*table, "split.val=5", "split.shuffle=false", "loader.shuffle=false"])
    assert (ids(data.train), ids(data.val)) == (list(range(100)), list(range(100, 105)))
    refusal([*table, "split.val=105"], "leaves none of the 105")


def test_a_class_of_one_trains():
    data = feedline.load(text_table("x,y\n" + "1.5,a\n" * 9 + "2.5,b\n", "split.val=0.5"))
    assert 9 in ids(data.train)


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_ten_rows_and_four_workers(cache):
    text = "x,y\n" + "".join(f"{at}.5,{at % 2}\n" for at in range(10))
    data = feedline.load(
        text_table(text, "loader.num_workers=4", "loader.batch_size=3", f"loader.cache={cache}")
    )
    assert sorted(ids(data.train) + ids(data.val)) == list(range(10))


def test_each_pass_is_the_next_epoch_at_any_worker_count(folder):
    def passes(*overrides):
        data = feedline.load([*folder, "augment=strong", "loader.batch_size=5", *overrides])
        return [torch.cat([inputs for inputs, _ in data.train]) for _ in range(2)], data

    (first, second), data = passes("loader.num_workers=0")
    for other in (
        passes("loader.num_workers=3")[0],
        passes("loader.num_workers=2", "loader.cache=off")[0],
    ):
        assert torch.equal(other[0], first)
        assert torch.equal(other[1], second)
    assert torch.equal(epoch(data.train, 1)[1], second)
    by_id = [
        inputs[np.argsort(order)] for order, inputs, _ in (epoch(data.train, at) for at in (0, 1))
    ]
    assert (by_id[0] != by_id[1]).flatten(1).any(1).all()
    assert torch.equal(epoch(data.val, 0)[1], epoch(data.val, 1)[1])


def test_drop_last_is_for_training_only(folder):
    data = feedline.load([*folder, "loader.batch_size=5", "loader.drop_last=true"])
    assert [len(targets) for _, targets in data.train] == [5] * 4
    assert [len(targets) for _, targets in data.val] == [5, 1]
    assert (len(data.train), len(data.val), len(data.test)) == (4, 2, 0)


@pytest.mark.parametrize(
    "way", ["loader.cache=auto", "loader.cache=off", "loader.cache_limit=20kB", "blocked"]
)
def test_a_file_sorted_by_label_gives_mixed_batches(way, small_shards, monkeypatch, caplog):
    if way == "blocked":
        monkeypatch.setattr("feedline.runtime.machine.memory", lambda: 1000)
        monkeypatch.setattr("feedline.data.sampling.order.BLOCK_BYTES", 500)
        monkeypatch.setattr("feedline.data.sampling.order.STORE_WINDOW_BYTES", 10_000)
    data = feedline.load(text_table(SORTED, "loader.batch_size=100", *[way] * ("=" in way)))
    kinds = {"loader.cache=auto": "indexed", "blocked": "blocked"}
    assert data.access.plan.method == kinds.get(way, "streamed")
    assert data.access.plan.window < 1000
    assert sorted(ids(data.train) + ids(data.val)) == list(range(3000))
    for _, targets in data.train:
        assert max(Counter(targets.tolist()).values()) < 60
    assert "poorly mixed" not in caplog.text


def test_a_sorted_gzip_file_without_a_store_warns(small_shards, caplog):
    data = feedline.load(
        text_table(gzip.compress(SORTED.encode()), "loader.cache=off", name="t.csv.gz")
    )
    assert len(set(ids(data.train))) == 2400
    assert caplog.text.count("poorly mixed") == 1


def test_sorted_gzip_shards_are_interleaved(small_shards):
    Path("shards").mkdir()
    for label, count in (("a", 600), ("b", 1200), ("c", 900)):
        text = "x,y\n" + "".join(f"{at}.5,{label}\n" for at in range(count))
        Path(f"shards/{label}.csv.gz").write_bytes(gzip.compress(text.encode()))
    data = feedline.load(
        ["dataset=csv", "dataset.path=shards", "loader.cache=off", "loader.batch_size=120"]
    )
    assert all(len(targets.unique()) == 3 for _, targets in data.train)


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_an_epoch_can_start_at_any_batch(cache, small_shards):
    data = feedline.load(text_table(SORTED, "loader.batch_size=7", f"loader.cache={cache}"))
    rest = [
        position for batch in data.train.batches(2, start=100) for position in batch.ids.tolist()
    ]
    assert rest == ids(data.train, 2)[700:]


def test_validation_uses_the_classes_of_training():
    write_folder(Path("d/train"), "abc")
    write_folder(Path("d/val"), "bc", 4)
    data = feedline.load(["dataset.path=d"])
    assert (data.samples["train"], epoch(data.val)[2].tolist()) == (30, [1, 1, 2, 2])
    write_folder(Path("d/test"), ["b", "zebra"], 4)
    refusal(["dataset.path=d"], "test data has classes that the training data lacks: zebra")


def test_classes_are_in_numeric_order():
    names = [str(number) for number in range(11)]
    assert feedline.load(write_folder(Path("d"), names, 22)).classes == names
    data = feedline.load(
        text_table("x,y\n.5,1\n.6,-1\n.7,10\n.8,2\n", "split.val=0", "loader.shuffle=false")
    )
    assert (data.classes, epoch(data.train)[2].tolist()) == (["-1", "1", "2", "10"], [1, 0, 3, 2])


def test_a_limit_reads_a_few_of_every_class_and_stores_nothing(folder, small_shards):
    data = feedline.load([*folder, "dataset.limit=9"])
    assert data.samples["train"] + data.samples["val"] == 9
    assert len(epoch(data.train)[2].unique()) == 3
    data = feedline.load(text_table(SORTED + "a,ragged,row\n", "dataset.limit=50"))
    assert (len(ids(data.train)), data.classes) == (40, ["a", "b"])
    assert not Path("cache").exists()


@pytest.mark.parametrize(
    "way", [[], ["loader.cache=off"], ["trainer.balance=sampling"], ["loader.shuffle=false"]]
)
def test_the_sampler_gives_the_loaders_order_to_a_plain_dataloader(way, small_shards):
    data = feedline.load(text_table(SORTED, "loader.batch_size=64", *way))
    sampler = data.train.sampler
    assert isinstance(sampler, SubsetRandomSampler)
    plain = DataLoader(range(3000), batch_size=64, sampler=sampler)
    for number in (0, 3):
        sampler.set_epoch(number)
        expected = [batch.ids.tolist() for batch in data.train.batches(number)]
        assert [batch.tolist() for batch in plain] == expected
    assert len(plain) == len(data.train)
    assert not set(sampler) & set(data.val.sampler)


def test_a_sampler_never_draws_from_validation(folder):
    data = feedline.load(folder, sampler=list(range(29, -1, -1)) * 2)
    expected = [at for at in range(29, -1, -1) if at not in ids(data.val)]
    assert ids(data.train) == expected * 2


@given(st.lists(st.integers(0, 9), max_size=8), st.integers(1, 7), st.integers(0, 50))
def test_positions_are_recut_without_loss(lengths, size, most):
    everything = np.arange(sum(lengths))
    groups = list(in_groups(np.split(everything, np.cumsum(lengths, dtype=int)), size, most))
    assert [one for group in groups for one in group] == everything[:most].tolist()
    assert all(len(group) == size for group in groups[:-1])


@given(st.lists(st.integers(0, 3), min_size=2, max_size=200), st.integers(1, 40), st.integers(0, 9))
def test_a_split_made_piece_by_piece_takes_the_lowest_draws(labels, piece, seed):
    strata, everything = np.array(labels), np.arange(len(labels))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(positions, "PIECE", piece)
        chosen = stratified_sample(everything, strata, len(labels) // 3, seed)
    assert np.array_equal(chosen, stratified_sample(everything, strata, len(labels) // 3, seed))
    draws = hashed(key("split", seed), everything)
    for stratum in set(labels):
        by_draw = chosen[strata == stratum][np.argsort(draws[strata == stratum])].tolist()
        assert by_draw == sorted(by_draw, reverse=True)


def test_a_view_of_neighbours_keeps_a_shuffled_and_stratified_split(monkeypatch):
    class WithPrevious(views.SampleView):
        spans_rows = True

        def reader(self, rows):
            def load(group, seed=0):
                loaded = rows.load(np.maximum(group - 1, 0))
                return Rows(group, loaded.columns | {TARGET: rows.load(group).columns[TARGET]})

            return SimpleNamespace(load=load)

    plain = feedline.load(text_table(SORTED))
    monkeypatch.setattr(choice, "SampleView", WithPrevious)
    data = feedline.load(text_table(SORTED, "loader.cache=off"))
    assert ids(data.val) == ids(plain.val)
    shift = epoch(plain.val)[1] - epoch(data.val)[1]
    assert shift[1:].flatten().tolist() == pytest.approx([1 / 866] * 599, rel=0.05)


def test_closing_ends_the_workers_each_time(folder):
    data, before = feedline.load([*folder, "loader.num_workers=2"]), set(threading.enumerate())
    for _ in range(2):
        assert len(ids(data.train)) == 24
        started = set(threading.enumerate()) - before
        data.close()
        for thread in started:
            thread.join(10)
        assert started
        assert not any(thread.is_alive() for thread in started)
