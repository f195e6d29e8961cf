"""The Dice loss, scores at the masks' own size, the default size, and masks in `check`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import load_plain, refused, rows_of
from image_files import save, warnings_in
from PIL import Image, ImageFilter
from sklearn import metrics as sk
from torch.nn import functional

import feedline
from feedline.cli import main
from feedline.data.targets.masks import IGNORED
from feedline.nn.model_file import ModelFile
from feedline.tasks.registry import make_task
from feedline.tasks.segmentation.enlarging import best_classes
from feedline.tasks.segmentation.loss import soft_dice

COLORS = np.array([(0, 0, 0), (0, 0, 200), (200, 0, 0)], np.uint8)
QUICK = ["model=unet", "model.width=4", "trainer.max_epochs=1", "loader.num_workers=0"]


def street(number, size=(50, 70), pole=1):
    """Class 1 is the ground, and class 2 are poles."""
    random, (height, width) = np.random.default_rng(number), size
    mask = np.zeros(size, np.uint8)
    mask[random.integers(height // 3, 2 * height // 3) :] = 1
    for left in random.integers(0, width - pole, 6 if pole else 0):
        mask[height // 8 :, left : left + pole] = 2
    return mask


def scenes(masks, root="scenes", extension="png"):
    for number, mask in enumerate(masks):
        save(f"{root}/masks/{number:02}.{extension}", mask)
        pixels = mask if mask.ndim == 3 else (mask * 90).astype(np.uint8)
        save(f"{root}/images/{number:02}.png", pixels)
    return ["dataset=segmentation", f"dataset.path={root}"]


def streets(count=10):
    """In two sizes, and with a corner that is not scored."""
    masks = [street(number, (50, 70) if number % 2 else (64, 41)) for number in range(count)]
    for mask in masks:
        mask[:5, :9] = 255
    return [*scenes(masks), "dataset.image_size=16", *QUICK]


def scores_of_files(folder, names):
    """scikit-learn's, of the masks that `predict` wrote."""
    true, predicted = (
        np.concatenate([np.asarray(Image.open(f"{root}/{name}")).ravel() for name in names])
        for root in ("scenes/masks", folder)
    )
    scored = true[true != 255], predicted[true != 255]
    return {
        "miou": sk.jaccard_score(*scored, average="macro"),
        "dice": sk.f1_score(*scored, average="macro"),
        "accuracy": sk.accuracy_score(*scored),
    }


def assert_scores(found, expected, prefix=""):
    assert {name: found[prefix + name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_dice_is_the_mean_over_each_images_own_classes():
    masks = torch.tensor([[[0, 0, 1, IGNORED]], [[0, 0, 0, 0]], [[IGNORED] * 4]])
    scores = torch.zeros(3, 4, 1, 4, requires_grad=True)
    first = 1 - ((2 * 0.5 + 1) / (0.75 + 2 + 1) + (2 * 0.25 + 1) / (0.75 + 1 + 1)) / 2
    second = 1 - (2 * 1 + 1) / (1 + 4 + 1)
    loss = soft_dice(scores, masks)
    assert loss.item() == pytest.approx((first + second + 0) / 3)
    loss.backward()
    assert torch.equal(scores.grad.abs().sum(1) > 0, masks != IGNORED)


def test_dice_adds_to_the_loss_whatever_the_batches():
    data = feedline.load(streets(4))
    masks = next(iter(data.train))[1]
    scores = torch.randn(len(masks), 3, 16, 16)

    def loss(weight, rows=slice(None)):
        config = replace(data.config.trainer, dice=weight)
        task = make_task(data.spec, data.target_scale, config, torch.device("cpu"))
        return task.loss(scores[rows], masks[rows]).item()

    assert loss(2) == pytest.approx(loss(0) + 2 * soft_dice(scores, masks).item())
    assert loss(2) == pytest.approx(np.mean([loss(2, [row]) for row in range(len(masks))]))


def test_dice_is_refused_where_it_would_do_nothing():
    dice = [*streets(4), "trainer.dice=1"]
    refused([*dice, "trainer.loss=torch.nn:CrossEntropyLoss"], "trainer.dice changes the built-in")
    rows = np.arange(20.0)[:, None], np.arange(20) % 2
    refused(["trainer.dice=1"], "trainer.dice does not apply to classification", dataset=rows)


@pytest.mark.parametrize("classes", [2, 11, 300])
@pytest.mark.parametrize("size", [(9, 13), (40, 31), (4, 50), (1, 1)])
def test_enlarged_classes_are_the_best_of_the_enlarged_scores(classes, size):
    scores = torch.randn(1, classes, 4, 5, generator=torch.Generator().manual_seed(0))
    scores = functional.interpolate(scores, (9, 13), mode="bicubic")
    expected = functional.interpolate(scores, size, mode="bilinear")[0].argmax(0)
    assert np.array_equal(best_classes(scores[0], [size])[0], expected)


def test_scores_are_those_of_the_masks_that_predict_writes():
    Path("shapes.py").write_text("def side(predicted, true):\n    return true.shape[-1]\n")
    settings = ["optimizer.lr=0.03", "trainer.max_epochs=4", "loader.batch_size=2"]
    run = feedline.train(
        [*streets(), *settings, "augment.flip=true", "trainer.metrics=shapes:side", "split.val=4"]
    )
    names = [Path(row["id"]).name for row in rows_of(run.folder / "val_predictions.csv")]
    main(["predict", f"run={run.folder}", "input=scenes/images", "output=plain"])
    assert_scores(run.metrics, scores_of_files("plain", names), "val_")
    assert run.metrics["val_side"] == 16
    true = np.concatenate(
        [np.asarray(Image.open(f"scenes/masks/{name}")).ravel() for name in names]
    )
    assert run.per_class["2"]["pixels"] == (true == 2).sum()
    assert run.baseline["val_accuracy"] == (true == int(run.baseline_answer[-1])).sum() / sum(
        true != 255
    )

    all_names = [path.name for path in Path("scenes/masks").iterdir()]
    main(["predict", f"run={run.folder}", "input=scenes/images", "output=views", "tta=true"])
    assert_scores(run.evaluate("scenes", tta=True), scores_of_files("views", all_names))
    small = run.evaluate("scenes", ["trainer.score_masks_at=model"])
    assert small["miou"] != pytest.approx(scores_of_files("plain", all_names)["miou"], abs=1e-4)


def test_folds_count_every_original_pixel():
    run = feedline.train([*streets(6), "split.folds=2", "split.fold=all"])
    pixels = sum(about["pixels"] for about in run.per_class.values())
    assert pixels == 3 * (50 * 70 + 64 * 41) - 6 * 45


def test_ranks_and_stored_features_keep_each_masks_own_counts():
    data = feedline.load([*streets(), "split.val=5", "loader.batch_size=2"])
    task = make_task(data.spec, data.target_scale, data.config.trainer, torch.device("cpu"))

    def state(loader):
        evaluator = task.evaluator(10)
        for batch in loader.batches():
            scores = functional.one_hot(batch.targets.clamp(min=0), 3).permute(0, 3, 1, 2)
            evaluator.add(batch, scores.float(), torch.zeros(()))
        return evaluator.state()

    def counts(*loaders):
        evaluation = task.evaluator(10).merged(list(map(state, loaders)))
        return dict(zip(evaluation.ids.tolist(), map(str, evaluation.confusions), strict=True))

    alone = counts(data.val)
    assert len(set(alone.values())) == 5
    assert counts(*(data.val.with_pipeline(rank=rank, ranks=3) for rank in range(3))) == alone
    assert counts(data.val.with_pipeline(batches_at_once=2)) == alone
    assert counts(*data.on_features([data.val], np.arange(10), np.zeros((10, 1), "f"))) == alone


def with_palette(mask, number):
    """Each file has the colours in another order."""
    image = Image.fromarray((mask + number) % 3)
    image.putpalette(np.roll(COLORS, number, axis=0).tobytes())
    return image


@pytest.mark.parametrize("form", ["colours", "palettes", "smoothed", "JPEG", "300 classes"])
def test_originals_have_the_classes_of_the_training_masks(form):
    masks = [street(number, (48, 64), pole=8) for number in range(3)]
    settings = scenes([COLORS[mask] for mask in masks])
    for number, mask in enumerate(masks):
        path = Path(f"scenes/masks/{number:02}.png")
        if form == "palettes":
            with_palette(mask, number).save(path)
        elif form == "smoothed":
            Image.fromarray(COLORS[mask]).filter(ImageFilter.GaussianBlur(0.7)).save(path)
        elif form == "JPEG":
            Image.fromarray(COLORS[mask]).save(path, "JPEG", quality=95)
        elif form == "300 classes":
            masks[number] = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64) // 10 % 300
            Image.fromarray(masks[number]).save(path)
    data = load_plain([*settings, "dataset.image_size=[48,64]"])
    (batch,) = data.unaugmented("train").batches()
    originals = np.array([mask.mask() for mask in batch.original_targets])
    assert np.array_equal(originals, batch.targets)
    assert (originals == masks).mean() > 0.97


def test_hundreds_of_classes_train_and_predict():
    mask = np.arange(600, dtype=np.uint16).reshape(20, 30) // 2
    run = feedline.train([*scenes([mask] * 4), *QUICK, "dataset.image_size=16", "trainer.dice=1"])
    assert [about["pixels"] for about in run.per_class.values()] == [2] * 300
    main(["predict", f"run={run.folder}", "input=scenes/images", "output=out"])
    assert np.asarray(Image.open("out/00.png")).shape == (20, 30)


def size_of(settings):
    return load_plain(settings).spec.shape[1:]


def test_the_default_size_grows_as_things_get_thinner(capsys):
    def poles(width, size=(360, 480)):
        return scenes([street(number, size, width) for number in range(4)], f"{width}_{size[0]}")

    assert size_of(poles(40)) == (111, 148)
    assert 111 < size_of(poles(7))[0] < 320
    assert size_of(thin := poles(1)) == (360, 480)
    assert size_of([*thin, "dataset.reading_version=3"]) == (111, 148)
    assert size_of([*thin, "dataset.ignore_index=2"]) == (111, 148)
    assert "dataset.image_size" not in warnings_in(capsys)
    assert size_of(poles(1, (800, 800))) == (448, 448)
    assert "dataset.image_size" in warnings_in(capsys)


def test_smoothed_edges_and_unreadable_masks_leave_the_size_as_it_is():
    masks = [COLORS[street(number, (240, 320), 30)] for number in range(5)]
    settings = scenes(masks, extension="jpg")
    Path("scenes/masks/00.jpg").write_text("no image")
    Path("scenes/masks/01.jpg").unlink()
    assert size_of([*settings, "dataset.on_error=skip", "dataset.max_skipped=1"]) == (111, 148)


def test_large_masks_get_fewer_epochs_and_smaller_batches():
    settings = [*scenes([street(0), street(1)]), "model=unet", "model.backbone=null"]

    def defaults(side):
        data = feedline.load([*settings, f"dataset.image_size={side}"])
        spec = replace(data.spec, samples=400)
        recipe = ModelFile(data.config.model).recipe(spec)
        return recipe.get("trainer.max_epochs"), data.config.loader.batch_size

    assert list(map(defaults, (128, 256, 448))) == [(None, 32), (6, 4), (2, 4)]


def test_check_counts_pixels_and_names_what_the_size_loses(capsys):
    main(["check", *streets(), "split.val=4", "output=checked"])
    report = json.loads(Path("checked/check.json").read_text())
    masks = [np.asarray(Image.open(path)) for path in Path("scenes/masks").iterdir()]
    classes = report["masks"]["classes"]
    for value, splits in [
        *enumerate(row["splits"] for row in classes),
        (255, report["masks"]["ignored"]),
    ]:
        assert splits["train"]["pixels"] + splits["val"]["pixels"] == sum(
            (mask == value).sum() for mask in masks
        )
        assert (splits["train"]["images"], splits["val"]["images"]) == (6, 4)
    assert classes[2]["kept"] < 0.4 < 0.7 < classes[1]["kept"]
    assert any("much is lost of class 2 (" in warning for warning in report["warnings"])
    assert "not scored" in capsys.readouterr().out
    assert "Mask classes" in Path("checked/check.html").read_text()
