"""feedline beside its peers: `make bench`, or `python -m benchmarks.speed [PART ...]`."""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks import chart, workbench
from benchmarks.box_loader import boxes
from benchmarks.commands import first_release
from benchmarks.contenders import BATCH, PHOTO_BATCH, PHOTO_SIDE, RATE, SMALLEST_CROP
from benchmarks.predicting import many_classes, million_categories, million_rows, one_row
from benchmarks.racing import COUNTS, Contender, loading, measured, race, speed_up, training
from benchmarks.recipes import fashion, frozen_backbone, other_thumbnails
from benchmarks.startup import predict_once, small_run, start
from benchmarks.table_shapes import many_categories, wide_tables
from benchmarks.text_loader import text
from feedline.data.formats.sample_data import write_churn

THREADS = [count for count in COUNTS if count]
#: For the chart: each workload's title, and each contender's samples per second.
RATES: dict[str, dict[str, float]] = {}


def _loop(name: str, function: str, model: str, epochs: int, images: Path, few: Path) -> Contender:
    """Its workers are chosen on the `few` images."""
    task = {"path": str(images), "model": model, "epochs": epochs}
    trial = {"path": str(few), "epochs": 3}
    return Contender(name, f"loops:{function}", task, COUNTS, trial)


def _as_released(ours: Contender) -> Contender:
    """The same work for release 0.1, since a ratio to a peer also depends on the machine."""
    name = ours.name.replace("feedline", "release 0.1")
    return replace(ours, name=name, runs=[], checkout=first_release())


def _for_chart(title: str, *contenders: Contender) -> None:
    RATES[title] = {
        contender.name: contender.typical("rate")
        for contender in contenders
        if not contender.problem
    }


def mlp_settings(path: Path, epochs: int) -> list[str]:
    """The settings with which feedline does the same work as the tutorial loop."""
    model = ["model=mlp", "model.hidden=[256,128]", "trainer.precision=fp32", "augment=none"]
    steps = [f"loader.batch_size={BATCH}", f"optimizer.lr={RATE}", "scheduler=constant"]
    return [f"dataset.path={path}", "split.val=0", *model, *steps, f"trainer.max_epochs={epochs}"]


def photo_settings(*more: str, photos: Path | None = None) -> list[str]:
    crop = [f"dataset.image_size={PHOTO_SIDE}", "augment=standard", f"augment.crop={SMALLEST_CROP}"]
    path = photos or workbench.photos()
    return [f"dataset.path={path}", f"loader.batch_size={PHOTO_BATCH}", *crop, *more]


def table_settings(form: str, path: Path) -> list[str]:
    return [f"dataset={form}", f"dataset.path={path}", f"loader.batch_size={BATCH}"]


def mlp(work: Path) -> None:
    images, few = workbench.fashion_pngs(), workbench.fashion_pngs(tenths=1)
    ours = training("feedline", mlp_settings(images, 5))
    step = training("the step alone", mlp_settings(few, 4), replay=469)
    tutorial = _loop("the tutorial loop", "tutorial", "mlp", 5, images, few)
    lightning = _loop("Lightning", "lightning", "mlp", 2, images, few)
    released = _as_released(ours)
    race("MLP", [ours, released, step, tutorial, lightning], 60_000, work)
    for peer in (tutorial, lightning, step, released):
        speed_up("An epoch from the store", ours, peer)
    for peer in (tutorial, released):
        speed_up("Five epochs, the whole process", ours, peer, "whole")
        speed_up("The store and the first epoch", ours, peer, "cold")
    _for_chart("Training an MLP on PNG folders", ours, tutorial, lightning)


def cnn(work: Path) -> None:
    images, few = workbench.fashion_pngs(), workbench.fashion_pngs(tenths=1)
    race_cnn(images, few, 60_000, work, with_release=True)


def race_cnn(images: Path, few: Path, count: int, work: Path, *, with_release: bool) -> None:
    overrides = [f"dataset.path={images}", "split.val=0", "trainer.max_epochs=2"]
    ours = training("feedline", overrides)
    tutorial = _loop("the tutorial loop", "tutorial", "cnn", 2, images, few)
    peers = [_as_released(ours), tutorial] if with_release else [tutorial]
    race("CNN", [ours, *peers], count, work)
    for peer in peers:
        speed_up("The defaults", ours, peer)
    _for_chart("Training a small CNN on PNG folders", ours, tutorial)


def photos(work: Path) -> None:
    def peer(name: str, function: str, counts: list[int], **task: object) -> Contender:
        task = {"path": str(workbench.photos()), "epochs": 2} | task
        trial = {"path": str(workbench.photos(1024 if function == "ffcv" else 512))}
        return Contender(name, f"loaders:{function}", task, counts, trial)

    shape = [3, PHOTO_SIDE, PHOTO_SIDE]
    stored = loading("feedline", photo_settings(), 6, shape, uint8=True)
    floats = loading("feedline, floats", photo_settings(), 4, shape)
    direct = loading("feedline, no store", photo_settings("loader.cache=off"), 2, shape, uint8=True)
    dataloader = peer("DataLoader", "dataloader", COUNTS, dtype="uint8")
    dataloader_floats = peer("DataLoader, floats", "dataloader", COUNTS, dtype="float32")
    # FFCV refuses more threads than cores.
    ffcv = peer("FFCV, raw", "ffcv", THREADS[:-1], epochs=6)
    spdl = peer("SPDL", "spdl", THREADS)
    old_stored, old_floats, old_direct = map(_as_released, (stored, floats, direct))
    contenders = [stored, old_stored, ffcv, direct, old_direct, spdl, dataloader]
    contenders += [floats, old_floats, dataloader_floats]
    race("Photos", contenders, workbench.PHOTOS, work)
    for other in (dataloader, ffcv, old_stored):
        speed_up("From the store", stored, other)
    for other in (dataloader_floats, old_floats):
        speed_up("Floats from the store", floats, other)
    for other in (dataloader, old_stored):
        speed_up("The store and the first epoch", stored, other, "cold")
    for other in (dataloader, spdl, old_direct):
        speed_up("Without a store", direct, other)
    _for_chart("Loading photos, cropped at random to 224", stored, ffcv, direct, spdl, dataloader)


def table(work: Path) -> None:
    path = workbench.large_csv()
    ours = loading("feedline", table_settings("csv", path), 4, [99])
    pandas = Contender("pandas", "loaders:pandas_chunks", {"path": str(path), "epochs": 1})
    polars = Contender("polars", "loaders:polars_batches", {"path": str(path), "epochs": 1})
    trial = {"path": str(workbench.large_csv(100_000))}
    in_ram = Contender(
        "TensorDataset", "loaders:tensor_dataset", {"path": str(path), "epochs": 1}, COUNTS, trial
    )
    released = _as_released(ours)
    race("CSV", [ours, released, pandas, polars, in_ram], 1_800_000, work)
    for peer in (pandas, polars, released):
        speed_up("The first pass", ours, peer, "cold")
    for peer in (in_ram, released):
        speed_up("Shuffled from the store", ours, peer)
    _for_chart("Loading shuffled rows of a CSV", ours, in_ram)


def records(work: Path) -> None:
    path = workbench.large_tfrecord()
    ours = loading("feedline", table_settings("tfrecord", path), 2, [99])
    trial = {"path": str(workbench.large_tfrecord(50_000))}
    peer = Contender(
        "tfrecord", "loaders:tfrecord", {"path": str(path), "epochs": 1}, COUNTS, trial
    )
    released = _as_released(ours)
    race("TFRecord", [ours, released, peer], workbench.RECORDS, work)
    for other in (peer, released):
        speed_up("The first pass", ours, other, "cold")


def resnet(work: Path) -> None:
    if not torch.cuda.is_available():
        print("\nResNet-50 is left out: there is no GPU.")
        return
    race_resnet(workbench.photos(), workbench.PHOTOS, 4, work)


def race_resnet(photos: Path, count: int, epochs: int, work: Path) -> None:
    model = ["model=torchvision", "model.name=resnet50", f"trainer.max_epochs={epochs}"]
    settings = photo_settings(*model, "split.val=0", photos=photos)
    ours = training("feedline", settings)
    step = training("the step alone", settings, replay=count // PHOTO_BATCH)
    race("ResNet-50", [ours, step], count, work)
    speed_up("An epoch from the store", ours, step)


def table_step(work: Path) -> None:
    """A step that is bound by kernel launches takes as long on two rows as on a whole batch."""
    settings = ["dataset=csv", f"dataset.path={write_churn(work)}", "split.val=0"]
    settings += ["trainer.max_epochs=8", "trainer.steps_per_epoch=15"]
    print()
    for compiles in ("false", "true"):
        whole, two_rows = (
            training(
                f"{size} rows",
                [*settings, f"loader.batch_size={size}", f"trainer.compile={compiles}"],
            )
            for size in (BATCH, 2)
        )
        measured([whole, two_rows], work)
        what = f"The table model's step, with trainer.compile={compiles}"
        if problem := whole.problem or two_rows.problem:
            print(f"- {what}: not measured ({problem})")
            continue
        # Both have the same steps and the same data, so their rates compare the steps' times.
        share = whole.typical("rate") / two_rows.typical("rate")
        print(f"- {what}: two rows take {share:.2f} of the time of {BATCH}")


if __name__ == "__main__":
    workbench.run_parts(
        *(mlp, cnn, photos, boxes, table, records, text, resnet, table_step),
        *(small_run, predict_once, start, wide_tables, many_categories),
        *(million_rows, one_row, million_categories, many_classes),
        *(fashion, other_thumbnails, frozen_backbone),
    )
    if not sys.argv[1:]:
        chart.draw(RATES, workbench.ROOT / "docs" / "speed.svg")
