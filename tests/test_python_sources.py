import itertools
import os
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import epoch, ids, labelled_images, load_plain, refusal, refused, write_folder
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, get_worker_info
from torchvision.datasets import ImageFolder

import feedline

SAMPLES = [(np.array([at, at % 2], np.float64), at % 2) for at in range(20)]


def generate():
    buffer = np.zeros(2)
    for values, label in SAMPLES:
        buffer[:] = values
        yield buffer, label


class Items(Dataset):
    def __init__(self, samples):
        self.samples, self.reads = samples, 0
        self.targets = [label for _, label in samples]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        self.reads += 1
        return torch.tensor(self.samples[index][0]), torch.tensor(self.samples[index][1])


class ShardsItself(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return iter(SAMPLES[info.id :: info.num_workers] if info else SAMPLES)


@pytest.mark.parametrize(
    "given",
    [
        SAMPLES,
        generate,
        Items(SAMPLES),
        ConcatDataset([Items(SAMPLES[:7]), Subset(Items(SAMPLES), range(7, 20))]),
        ShardsItself(),
        ([values for values, _ in SAMPLES], [label for _, label in SAMPLES]),
        (np.array([values for values, _ in SAMPLES]), [label for _, label in SAMPLES]),
        [{"label": label, "x": values.tolist()} for values, label in SAMPLES],
        (np.array([values for values, _ in SAMPLES]), np.arange(20) % 2),
    ],
)
def test_every_kind_of_object(given):
    data = feedline.load(["loader.num_workers=3"], dataset=given)
    order, inputs, targets = epoch(data.train)
    assert sorted(order + ids(data.val)) == list(range(20))
    assert (inputs.dtype, inputs[:, 0].tolist()) == (torch.float32, order)
    assert (targets.tolist(), len(data.train)) == ([at % 2 for at in order], 1)


def test_listed_targets_save_a_pass_unless_they_disagree():
    items = Items(SAMPLES * 500)
    feedline.load([], dataset=items)
    assert items.reads < 1200
    items = Items(SAMPLES)
    items.targets = [label + 5 for label in items.targets]
    assert feedline.load([], dataset=items).classes == ["0", "1"]


def test_parts_from_a_factory():
    Path("mine.py").write_text(
        "def numbers(count):\n    return (([float(at)], 'ab'[at % 2]) for at in range(count))\n"
        "def parts(size=1):\n    return {'train': numbers(size), 'validation': numbers(3), "
        "'test': list(numbers(2))}\n"
    )
    data = feedline.load(["dataset=python", "dataset.factory=mine:parts(size=9)"])
    assert [len(ids(side, at)) for at in (0, 1) for side in (data.train, data.val, data.test)] == [
        9,
        3,
        2,
    ] * 2


def test_pil_images_are_augmented_and_normalised():
    images, labels = labelled_images()
    data = feedline.load(
        [],
        dataset=[
            (Image.fromarray(one), int(label)) for one, label in zip(images, labels, strict=True)
        ],
    )
    assert data.spec.inputs[0].kind == "image"
    assert abs(float(epoch(data.val)[1].mean())) < 0.1


def test_columns_tuples_and_dicts():
    nested = [((values, float(label)), label) for values, label in SAMPLES]
    data = load_plain(["dataset.columns=[a,b,y]"], dataset=nested)
    assert {name: one.shape for name, one in next(data.train.dicts()).items()} == {
        "a": (20, 2),
        "b": (20,),
        "y": (20,),
    }
    alone = load_plain(
        ["dataset.columns=[data]"], dataset=lambda: ((np.array([at]),) for at in range(3))
    )
    assert [column.tolist() for column in next(alone.train.tuples())] == [[[0], [1], [2]]]
    assert list(next(alone.train.dicts())) == ["data"]


def test_several_inputs_are_several_arguments_of_the_model_s_type():
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 2).double()

        def forward(self, values, count):
            return self.layer(torch.cat([values[:, 1:], count[:, None], count[:, None]], 1))

    samples = [(values, label, label) for values, label in SAMPLES]
    assert (
        feedline.train(["optimizer.lr=0.2"], dataset=samples, model=Two()).metrics["val_accuracy"]
        == 1
    )


def test_a_dataset_that_augments_inside_warns_and_is_seeded(capsys):
    class Noisy(Items):
        def __getitem__(self, index):
            return torch.rand(2) + random.random() + np.random.rand(), index % 2

    before = torch.get_rng_state()
    first, second = (
        feedline.load([f"loader.num_workers={count}"], dataset=Noisy(SAMPLES)) for count in (0, 2)
    )
    assert "Give two objects" in capsys.readouterr().err
    assert torch.equal(epoch(first.train, 1)[1], epoch(second.train, 1)[1])
    assert epoch(first.train, 0)[1].sum() != epoch(first.train, 1)[1].sum()
    assert torch.equal(torch.get_rng_state(), before)


def test_sources_that_cannot_work():
    refusal([], "no samples", dataset=lambda: iter(()))
    refusal([], "only once", dataset=generate())
    refusal([], "sample 20 has the fields", dataset=[*SAMPLES, (np.zeros(2),)])
    refusal(["dataset=python", "dataset.factory=nowhere:data"], "no module named nowhere")
    sizes = itertools.count(20)
    refusal([], "same samples each time", dataset=lambda: iter((SAMPLES * 9)[: next(sizes)]))


def endless():
    for at in itertools.count():
        yield np.array([at % 2, at / 1e5], np.float32), at % 2


def test_an_endless_source(monkeypatch):
    monkeypatch.setattr("feedline.data.reading.blocks.MOST_FROM_AN_ITERABLE", 2000)
    monkeypatch.setattr("feedline.data.reading.scanner.ENDLESS_LOOK", 200)
    refusal([], "trainer.steps_per_epoch", dataset=endless)
    overrides = ["trainer.steps_per_epoch=30", "loader.batch_size=50", "trainer.max_epochs=3"]
    data = feedline.load(overrides, dataset=endless)
    epochs = [ids(data.train, at) for at in range(4)]
    assert len({*ids(data.val), *itertools.chain(*epochs)}) == len(ids(data.val)) + 6000
    assert ids(data.train, 1) == epochs[1]
    result = feedline.train(overrides, dataset=endless)
    assert (result.steps, result.metrics["val_accuracy"]) == (90, 1)


RAGGED = [(torch.full((2 + at % 4, 3), at % 2 - 0.5), at % 2) for at in range(40)]


def test_unequal_shapes_need_a_collate_fn():
    with pytest.raises(
        feedline.FeedlineError, match=r"sample 0 has \(2, 3\), and sample 1 has \(3, 3\)"
    ):
        epoch(load_plain([], dataset=RAGGED).train)
    padding = ["loader.collate_fn=feedline:pad_collate"]
    (values, mask), targets = next(
        iter(load_plain([*padding, "loader.batch_size=2"], dataset=RAGGED).train)
    )
    assert (mask.tolist(), targets.tolist()) == ([[True, True, False], [True] * 3], [0, 1])
    assert values[0, :, 0].tolist() == [-0.5, -0.5, 0]
    assert feedline.train(padding, dataset=RAGGED).metrics["val_accuracy"] == 1


def test_a_collate_fn_gets_the_samples_as_they_were_made(folder):
    words = [{"text": "a b", "label": "yes"}, {"text": "c", "label": "no"}]
    data = load_plain(["loader.num_workers=2"], dataset=words, collate_fn=lambda samples: samples)
    assert list(data.train) == [[{"text": "a b", "label": 1}, {"text": "c", "label": 0}]]
    collated = next(iter(feedline.load(folder, collate_fn=torch.utils.data.default_collate).train))
    assert all(map(torch.equal, collated, next(iter(feedline.load(folder).train))))


class Dies(Items):
    def __init__(self, samples):
        super().__init__(samples)
        self.main = os.getpid()

    def __getitem__(self, index):
        if os.getpid() != self.main:
            os._exit(3)
        return super().__getitem__(index)


def test_a_worker_that_dies_is_reported():
    refusal(
        ["loader.num_workers=1"],
        "worker died (exit code 3)",
        call=feedline.train,
        dataset=Dies(SAMPLES),
    )


def test_parts_that_number_their_classes_differently():
    for name, classes in (("all", "abc"), ("some", "bc"), ("other", "bz")):
        write_folder(Path(name), classes, 6)
    data = feedline.load([], dataset={"train": ImageFolder("all"), "val": ImageFolder("some")})
    assert epoch(data.val)[2].tolist() == [1, 1, 1, 2, 2, 2]
    refusal([], "lacks: z", dataset={"train": ImageFolder("all"), "val": ImageFolder("other")})
    refusal(
        [], "number their classes differently", dataset=ImageFolder("all") + ImageFolder("some")
    )


def test_a_batch_has_the_label_of_the_sample_and_not_of_the_list():
    items = Items(SAMPLES * 5)
    items.targets[3] = 0
    assert epoch(load_plain([], dataset=items).train)[2][3] == 1


def test_a_data_frame_is_a_table(table):
    frame, expected = pd.read_csv("table.csv"), epoch(feedline.load(table).train)
    for given in (frame, (frame.drop(columns="kind"), frame["kind"])):
        assert torch.equal(epoch(feedline.load([], dataset=given).train)[1], expected[1])


def test_a_generator_that_shuffles_itself_is_pointed_out(capsys):
    feedline.load(
        [], dataset=lambda: (SAMPLES[at] for at in np.random.default_rng().permutation(20))
    )
    assert "may share samples with training" in capsys.readouterr().err


def test_mistakes_in_objects_are_named():
    refused([], "sample 20: 0 holds NaN", dataset=[*SAMPLES, (np.array([np.nan, 1]), 1)])
    refused(
        [],
        "must give tensors",
        dataset=SAMPLES,
        collate_fn=lambda samples: (np.zeros(2), np.zeros(2)),
    )
    refused([], "BatchSampler", dataset=SAMPLES, sampler=[[0, 1], [2, 3]])
    other = torch.optim.SGD(nn.Linear(2, 2).parameters())
    refused(
        [],
        "none of the model's parameters",
        dataset=SAMPLES,
        model=nn.Linear(2, 2),
        optimizer=other,
    )
