"""Masks as people paint, resize and save them."""

import io
from pathlib import Path

import numpy as np
import pytest
from helpers import epoch, load_plain, refusal, rows_of
from hypothesis import given
from hypothesis import strategies as st
from image_files import save, warnings_in
from PIL import Image, ImageFilter

import feedline
from feedline.data.targets.mask_values.edges import examined

COLORS = np.array([(0, 0, 0), (0, 200, 0), (200, 0, 0), (255, 255, 255)], np.uint8)
QUICK = ["model.width=4", "model=unet", "trainer.max_epochs=1"]


def scenes(masks, extension="png", root="scenes"):
    for index, mask in enumerate(masks):
        save(f"{root}/masks/{index}.{extension}", mask)
        with Image.open(f"{root}/masks/{index}.{extension}") as saved:
            save(f"{root}/images/{index}.png", saved.convert("RGB"))
    return ["dataset=segmentation", f"dataset.path={root}"]


def loaded(overrides):
    data = load_plain(overrides)
    return data.classes, epoch(data.train)[2].numpy()


def discs(side=48, shift=0, classes=2):
    """Class indices: rings around a point, with the highest inside."""
    y, x = np.mgrid[:side, :side] / side
    distance = np.hypot(y - 0.47, x - 0.52 + shift / 50)
    return sum(distance < 0.42 - 0.15 * ring for ring in range(classes - 1)).astype(np.uint8)


def smoothed(mask, how):
    image = Image.fromarray(mask)
    if how == "once a JPEG":
        image.save(file := io.BytesIO(), "JPEG")
        return np.asarray(Image.open(file))
    if how == "blurred":
        return np.asarray(image.filter(ImageFilter.GaussianBlur(1)))
    larger = image.resize((image.width * 3 + 1, image.height * 3 + 1), Image.Resampling.NEAREST)
    return np.asarray(larger.resize(image.size, Image.Resampling[how]))


@pytest.mark.parametrize("how", ["BILINEAR", "LANCZOS", "blurred", "once a JPEG"])
@pytest.mark.parametrize("values", [[0, 255], [0, 255, 128], COLORS[:3]], ids=["2", "3", "RGB"])
def test_smoothed_edges_make_no_classes(how, values, capsys):
    truth = np.array([discs(64, shift, len(values)) for shift in range(3)])
    order = np.argsort(np.argsort(np.reshape(values, (len(values), -1))[:, 0], kind="stable"))
    classes, found = loaded(scenes([smoothed(np.uint8(values)[mask], how) for mask in truth]))
    assert len(classes) == len(values)
    assert (found == order[truth]).mean() > 0.99
    assert "smoothed edges" in warnings_in(capsys)


def test_jpeg_masks_are_read_unless_they_hold_indices():
    truth = [discs(), discs(shift=3), np.zeros((48, 48), np.uint8)]
    classes, found = loaded(scenes([mask * 255 for mask in truth], "jpg"))
    assert (classes, found.tolist()) == (["0", "255"], np.array(truth).tolist())
    refusal(scenes(truth, "jpg", "indices"), "Save the masks as PNG")


def test_a_small_smoothed_object_adds_no_class():
    speck = np.zeros((48, 48), np.uint8)
    speck[5, 5:8] = 40, 200, 40
    classes, found = loaded(scenes([smoothed(discs() * 255, "BILINEAR"), speck]))
    assert (classes, found[1].sum()) == (["0", "255"], 1)


@given(
    st.lists(st.integers(0, 255), min_size=2, max_size=40, unique=True),
    st.integers(3, 6),
    st.booleans(),
)
def test_areas_of_any_values_are_exact(values, side, has_lines):
    mask = np.random.default_rng(0).choice(np.uint8(values), (8, 8)).repeat(side, 0).repeat(side, 1)
    if has_lines:
        mask[side], mask[:, side] = values[0], 255
    contents = examined(mask[..., None], is_jpeg=False)
    assert (contents.is_smoothed, contents.values) == (False, np.unique(mask).tolist())


def test_each_colour_is_one_class_in_every_file(capsys):
    truth = np.array([discs() * label for label in (1, 2, 3, 0)])
    overrides = scenes(COLORS[truth])
    classes, found = loaded(overrides)
    assert classes == ["#000000", "#00c800", "#c80000", "#ffffff"]
    assert np.array_equal(found, truth)
    assert not warnings_in(capsys)
    _, found = loaded([*overrides, "dataset.ignore_index=[255,255,255]"])
    assert np.array_equal(found, np.where(truth == 3, -100, truth.astype(int)))
    refusal([*overrides, "dataset.reading_version=1"], "RGB colours")
    save("scenes/masks/3.png", discs())
    refusal(overrides, "Some masks hold indices")


def test_palettes_that_differ_go_by_their_colours():
    truth = np.array([discs() * label for label in (1, 2, 1)])
    masks = [Image.fromarray(discs()) for _ in truth]
    for mask, colors in zip(masks, ([0, 1], [0, 2, 1], [0, 1]), strict=True):
        mask.putpalette(COLORS[colors].tobytes())
    masks[2] = Image.fromarray(1 - discs())
    masks[2].putpalette(COLORS[[1, 0]].tobytes())
    assert np.array_equal(loaded(scenes(masks))[1], truth)


@pytest.mark.parametrize("color", [0, 255])
def test_a_mask_that_is_drawn_on_transparency(color):
    mask = np.full((48, 48, 4), color, np.uint8)
    mask[..., 3] = discs() * 255
    classes, found = loaded(scenes([mask, mask * np.uint8([1, 1, 1, 0])]))
    assert classes == ["0", "255"]
    assert np.array_equal(found, [discs(), 0 * discs()])


def test_colours_are_predicted_and_evaluated_under_any_name(cli):
    overrides = scenes([COLORS[discs(16, shift, 3)] for shift in range(5)])
    folder = feedline.train([*overrides, *QUICK]).folder
    Path("new").mkdir()
    for name in ("x" * 245 + ".png", "y" * 251 + ".png", "y" * 251 + ".bmp"):
        Path("new", name).write_bytes(Path("scenes/images/0.png").read_bytes())
    assert cli("predict", f"run={folder}", "input=new")[0] == 0
    assert len({row["prediction"] for row in rows_of("predictions.csv")}) == 3
    assert cli("predict", f"run={folder}", "input=scenes/images", "output=said")[0] == 0
    said = np.asarray(Image.open("said/0.png"))
    assert set(map(tuple, said.reshape(-1, 3))) <= set(map(tuple, COLORS))
    run = feedline.load_run(folder)
    assert run.evaluate("scenes/images", ["dataset.masks=said"])["accuracy"] == 1
    scenes([np.full((16, 16, 3), (0, 0, 255), np.uint8)], root="blue")
    with pytest.raises(feedline.FeedlineError, match="not trained on the mask values #0000ff"):
        run.evaluate("blue")


def test_a_value_without_a_name_is_pointed_out(capsys):
    overrides = scenes([np.arange(144, dtype=np.uint8).reshape(12, 12) // 12] * 2)
    names = list("abcefghijkm")
    overrides.append(f"dataset.classes=[{','.join(names)}]")
    assert loaded([*overrides, "dataset.ignore_index=11"])[0] == names
    assert loaded([*overrides, "dataset.ignore_index=0"])[0] == names
    assert not warnings_in(capsys)
    assert loaded(overrides)[0] == [*names, "11"]
    assert "dataset.ignore_index=11" in warnings_in(capsys)


def test_version_1_keeps_every_value():
    mask = smoothed(discs() * 255, "BILINEAR")
    classes, _ = loaded([*scenes([mask]), "dataset.reading_version=1"])
    assert len(classes) == len(np.unique(mask)) - 1
