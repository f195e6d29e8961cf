"""Every task, kind of input and bundled model on a device: a pretended one, and any real GPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import checkpoint
from pretended_device import pretending
from torch import nn

import feedline
from feedline.data.fields.table.codec import TableCodec
from feedline.doctor.examples import Example, ExampleSource, bundled_models, example_for, examples
from feedline.plugins.classes import FIELD_CODECS, TASKS

SAMPLES = 20
SHORT = ["loader.batch_size=8", "trainer.log_every=2", "trainer.max_epochs=1"]
#: Only to keep a model small and off the network. One that is not here trains with its defaults.
SMALL = {
    "cnn": ["model.width=2"],
    "python": ["model.factory=torch.nn:Linear(in_features=4, out_features=1)"],
    "timm": ["model.name=test_resnet", "model.pretrained=false"],
    "torchvision": ["model.name=squeezenet1_1", "dataset.image_size=32"],
    "transformers": ["model.name=tiny", "model.pretrained=false"],
    "unet": ["model.width=2"],
}
TABLE, IMAGES = Example("regression", "table"), Example("classification", "image")
FORECAST = Example("regression", "table", is_forecast=True)


def real_device():
    if torch.cuda.is_available():
        return ["real"]
    return ["real"] if torch.backends.mps.is_available() else []


@pytest.fixture(params=["cuda", "mps", *real_device()])
def device(request):
    """The pretended device, or None for the real one."""
    with nullcontext() if request.param == "real" else pretending(request.param) as device:
        yield device


def waits_inside_epochs(device):
    """Beside those for the log, and a frozen model's one pass. Copies to mps always wait."""
    if device is None:
        return []
    allowed = ["first_batch", "log", "_loaders"]
    waits = device.waits_within("_train_epoch", but_not_within=allowed)
    is_mps = device.device.type == "mps"
    return [line for line in waits if not (is_mps and line.startswith("transfer.py"))]


def train_and_resume(device, overrides, source, **objects):
    first = feedline.train([*SHORT, *overrides], dataset=source, **objects)
    assert all(not weight.is_cpu for weight in first.model.parameters())
    again = [f"resume={first.folder}", "trainer.max_epochs=2"]
    resumed = feedline.train(again, dataset=source, **objects)
    assert resumed.epochs == 2 and np.isfinite(resumed.metrics["val_loss"])
    assert waits_inside_epochs(device) == []
    return first.folder


def train_resume_and_predict(device, overrides, source):
    run = feedline.load_run(train_and_resume(device, overrides, source))
    on_device, on_cpu = (run.evaluate(source, more) for more in ([], ["trainer.device=cpu"]))
    # A real GPU may round to TF32.
    assert on_device["loss"] == pytest.approx(on_cpu["loss"], rel=1e-6 if device else 1e-2)
    interval = 0.5 if run.spec.task == "regression" else None
    predictions = run.predict(without_targets(source), interval=interval)
    if run.spec.outputs_per == "box":
        predictions = predictions.drop_duplicates("id")
    assert len(predictions) == (run.config.dataset.steps or SAMPLES)


def without_targets(source):
    if isinstance(source, list):
        return [(inputs,) for inputs, _ in source]
    return source[0] if isinstance(source, tuple) else source


def test_the_examples_cover_the_registries():
    assert {example.task for example in examples()} == set(TASKS.names())
    assert {example.kind for example in examples()} == set(FIELD_CODECS.names())
    assert set(SMALL) < set(bundled_models())


@pytest.mark.parametrize("example", examples(), ids=str)
def test_each_task_and_kind_of_input(device, example):
    train_resume_and_predict(device, example.overrides, example.source(SAMPLES))


@pytest.mark.parametrize("model", bundled_models())
def test_each_model(device, model):
    if model == "transformers":
        write_tiny_transformer()
    overrides = [f"model={model}", *SMALL.get(model, [])]
    example = TABLE if model == "python" else example_for(overrides)
    train_resume_and_predict(device, [*example.overrides, *overrides], example.source(SAMPLES))


def write_tiny_transformer():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.ViTConfig(image_size=32, intermediate_size=8, **sizes).save_pretrained("tiny")
    transformers.ViTImageProcessor(size=32).save_pretrained("tiny")


def far_from_zero(count):
    """Targets that float32 cannot tell apart."""
    values = np.random.default_rng(0).normal(size=(count, 3))
    return values, 1e12 + 1000 * values[:, 0]


def sequences(count, target=lambda index: index % 2):
    """Of float64, as NumPy makes them."""
    random = np.random.default_rng(0)
    return [(random.normal(size=(2 + index % 5, 3)), target(index)) for index in range(count)]


def deep_image_source(count):
    images = np.random.default_rng(0).integers(0, 4096, (count, 8, 8), np.uint16)
    classes = np.arange(count) % 2
    fields = feedline.Field("image", "image"), feedline.Field("class", "categories", "target")
    return ExampleSource(dict(zip(fields, (list(images), classes), strict=True)), count)


def with_future(count, level=0.0):
    """A series with a missing target, and with two rows after its last."""
    random = np.random.default_rng(0)
    values = level + random.normal(size=count + 2)
    values[[5, -2, -1]] = np.nan
    columns = TableCodec.example(count + 2, random)
    return ExampleSource(
        columns | {feedline.Field("value", "numbers", "target"): values}, count + 2
    )


PADDED = "loader.collate_fn=feedline:pad_collate"
CNN = [*IMAGES.overrides, "model=cnn", "model.width=2"]
RECIPES = {
    "strong": (
        [*CNN, "augment=strong", "augment.mixup=0.2", "augment.cutmix=1", "loader.num_workers=2"],
        IMAGES.source,
    ),
    "balanced": (
        [
            *(*CNN, "trainer.balance=weights", "trainer.average_weights=0.9", "optimizer=sgd"),
            *("trainer.clip_grad_norm=1", "trainer.micro_batch_size=4", "trainer.histograms=true"),
        ],
        IMAGES.source,
    ),
    "frozen": ([*CNN, "model.unfreeze_after=1", "augment=none"], IMAGES.source),
    "deep images": (["model=mlp"], deep_image_source),
    "float64 targets": ([], far_from_zero),
    "known future": (
        [*FORECAST.overrides, "dataset.known=[size,colour]", "trainer.micro_batch_size=4"],
        with_future,
    ),
    "float64 forecast": (FORECAST.overrides, lambda count: with_future(count, level=1e12)),
    "padded": ([PADDED], lambda count: sequences(count, target=lambda index: index / 3)),
}


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe(device, name):
    overrides, make_source = RECIPES[name]
    train_resume_and_predict(device, overrides, make_source(SAMPLES))


def test_a_users_objects_go_to_the_device_too(device):
    model = nn.Sequential(nn.Flatten(), nn.Linear(36, 3)).double()
    source = Example("classification", "array").source(SAMPLES)
    loss = nn.CrossEntropyLoss(torch.ones(3))
    # Adagrad makes its state at once, and so on the CPU.
    optimizer = torch.optim.Adagrad(model.parameters())
    train_and_resume(device, [], source, model=model, loss=loss, optimizer=optimizer)


def test_an_older_gpu_trains_in_fp16():
    with pretending("cuda", capability=(7, 5)) as device:
        folder = train_and_resume(device, CNN, IMAGES.source(SAMPLES))
    assert checkpoint(folder)["scaler"]["scale"] > 1


class Faulty(nn.Linear):
    def __init__(self, fault):
        super().__init__(4, 1)
        self.fault = fault

    def forward(self, rows):
        return super().forward(self.fault(rows))


def train_with(fault):
    source = TABLE.source(SAMPLES)
    return feedline.train([*SHORT, *TABLE.overrides], dataset=source, model=Faulty(fault))


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        ("cuda", lambda rows: rows + torch.ones(4), "on the same device"),
        ("cuda", lambda rows: rows * rows.numpy().max(), "to numpy"),
        ("cuda", lambda rows: rows * torch.stack([rows.sum(), torch.tensor(1)]).sum(), "same dev"),
        ("cuda", lambda rows: rows.to("cuda:1"), "no cuda:1"),
        ("mps", lambda rows: rows.double().float(), "float64"),
    ],
)
def test_a_planted_fault_fails(kind, fault, message):
    with pretending(kind), pytest.raises(feedline.FeedlineError, match=message):
        train_with(fault)


@pytest.mark.parametrize(
    "fault",
    [
        lambda rows: rows / rows.max().item(),
        lambda rows: rows + rows[rows > 0].mean(),
        lambda rows: rows + torch.tensor([1.0], device=rows.device),
    ],
)
def test_a_planted_wait_is_noticed(fault):
    with pretending("cuda") as device:
        train_with(fault)
    first_step, second_step = waits_inside_epochs(device)
    assert first_step == second_step and first_step.startswith("test_devices.py: lambda rows")
