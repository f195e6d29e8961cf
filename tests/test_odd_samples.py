"""Datasets that hold a random generator, and samples that are unlike the others."""

import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
from helpers import epoch, ids, labelled_images, load_plain, refusal
from torch.utils.data import ConcatDataset, Dataset, Subset

import feedline
from feedline.data.formats.objects.generators import HeldGenerators

MODULE_RANDOM = np.random.default_rng(0)


class Drawn(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return np.array([self.transform()], np.float32), index % 2


class Wrapper(Dataset):
    def __init__(self, inner):
        self.parts = {"inner": [inner]}

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return self.parts["inner"][0][index]


class MadeOnFirstUse:
    __slots__ = ("generator",)

    def __call__(self):
        if not hasattr(self, "generator"):
            self.generator = random.Random(0)
        return self.generator.random()


def from_the_module():
    return MODULE_RANDOM.random()


def closed_over():
    generator = np.random.RandomState(0)
    return lambda: generator.rand()


def with_generators():
    return ConcatDataset(
        [
            Drawn(np.random.default_rng(0).random),
            Drawn(np.random.RandomState(np.random.Philox(0)).rand),
            Drawn(random.Random(0).random),
            Drawn(partial(torch.rand, (), generator=torch.Generator())),
            Subset(Drawn(from_the_module), range(15, -1, -1)),
            Wrapper(Drawn(closed_over())),
            Drawn(MadeOnFirstUse()),
        ]
    )


def test_held_generators_draw_anew_and_alike_with_any_number_of_workers():
    draws = []
    for workers in (0, 2):
        overrides = [f"loader.num_workers={workers}", "loader.batch_size=4"]
        with load_plain(overrides, dataset=with_generators()) as data:
            draws.append(torch.cat([epoch(data.train, number)[1] for number in (0, 1)]))
    assert len(draws[0].unique()) == 2 * 7 * 16
    assert torch.equal(*draws)


def test_a_new_process_finds_the_generators_of_its_own_modules():
    held = pickle.loads(pickle.dumps(HeldGenerators(Drawn(from_the_module))))
    draws = []
    for _ in range(2):
        MODULE_RANDOM.random()
        with held.seeded(5, 0):
            draws.append(from_the_module())
    assert draws[0] == draws[1]


def test_a_generator_that_other_code_shares_goes_on_where_it_was():
    generator = np.random.default_rng(0)
    data = load_plain(["loader.num_workers=0"], dataset=Drawn(generator.random))
    before = generator.bit_generator.state
    epoch(data.train)
    assert generator.bit_generator.state == before


def test_a_stored_run_s_generators_are_left_alone():
    dataset = Drawn(np.random.default_rng(0).random)
    data = load_plain(["dataset.reading_version=1", "loader.num_workers=0"], dataset=dataset)
    own_draws = np.random.default_rng(0).random(200).astype(np.float32)
    assert np.isin(epoch(data.train)[1], own_draws).all()


def holding_itself(container):
    if isinstance(container, dict):
        container.update(a=container, b=container)
    else:
        container += [container, container]
    return container


def doubled(container, times):
    for _ in range(times):
        container = type(container)([container, container])
    return container


IMAGES, LABELS = labelled_images(12)
ODD_SAMPLES = {
    "none": None,
    "no image": (None, 0),
    "no label field": (IMAGES[0],),
    "a further field": (IMAGES[0], 0, 0),
    "a dict": {"error": "timed out"},
    "a mask for a label": (IMAGES[0], IMAGES[0]),
    "a list in itself": (holding_itself([]), 0),
    "a dict in itself": holding_itself({}),
    "a billion values": (doubled([0], 30), 0),
}


@pytest.mark.parametrize("name", ODD_SAMPLES)
@pytest.mark.parametrize("is_indexed", [True, False])
def test_an_odd_first_sample_costs_only_itself(name, is_indexed):
    samples = [ODD_SAMPLES[name], *zip(IMAGES, LABELS, strict=True)]
    dataset = samples if is_indexed else lambda: iter(samples)
    data = load_plain(["dataset.on_error=skip"], dataset=dataset)
    assert (data.spec.inputs[0].kind, data.classes) == ("image", ["0", "1", "2"])
    assert ids(data.train) == list(range(1, 13))


def test_an_odd_sample_is_named_unless_it_may_be_skipped():
    samples = [(np.ones(2), at % 2) for at in range(12)]
    refusal([], "sample 0 is None", "on_error=skip", dataset=[None, *samples])
    refusal([], "sample 0", "items differ in shape", dataset=[([1, [2]], 0), *samples])
    refusal([], "32 levels deep, or contains itself", dataset=[(holding_itself([]), 0)] * 12)
    refusal(["dataset.max_columns=50"], "dataset.max_columns", dataset=[doubled((), 30)] * 12)
    refusal([], "gives None", dataset=[None] * 12)


def test_many_first_samples_may_be_none():
    samples = [*[None] * 20, *((np.ones(2), at % 2) for at in range(20))]
    skipping = ["dataset.on_error=skip", "dataset.max_skipped=0.5"]
    assert ids(load_plain(skipping, dataset=lambda: iter(samples)).train) == list(range(20, 40))


def test_a_first_label_that_is_nan_is_missing():
    samples = [(np.ones(2), label) for label in [np.nan, *"ab" * 6]]
    data = feedline.load(["split.val=0"], dataset=samples)
    assert (data.classes, data.samples["train"]) == (["a", "b"], 12)
