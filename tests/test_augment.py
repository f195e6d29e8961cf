"""Rotation, zoom and flips, and the targets that follow them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from augment_helpers import (
    UNSCALED,
    Ellipses,
    check_boxes,
    check_mask,
    check_points,
    colours,
    ellipses,
    everything,
    extent,
    load,
    samples,
)
from helpers import epoch, refusal, write_folder
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline
from feedline.data.fields.image.augmentation.augment import Augment
from feedline.data.fields.image.augmentation.placement import Placement

ALL_MOVES = (
    *("augment.rotate=180", "augment.scale=0.4", "augment.vertical_flip=true"),
    *("augment.flip=true", "augment.crop=0.8", "augment.shift=0.05"),
)
AUGMENTS = st.builds(
    Augment,
    shift=st.sampled_from([0, 0.1]),
    crop=st.sampled_from([1, 0.6]),
    flip=st.booleans(),
    vertical_flip=st.booleans(),
    rotate=st.sampled_from([0, 0, 20, 180]),
    scale=st.sampled_from([0, 0, 0.5]),
    shows_all=st.just(True),
)
SIZES = st.tuples(st.integers(40, 100), st.integers(40, 100))
SEEDED = settings(max_examples=30, derandomize=True, deadline=None)


def placement(augment, images, size, seed=0):
    sizes = np.array([image.shape[:2] for image in images])
    return Placement(augment, images, sizes, size, np.arange(len(images)), seed)


def moved(augment, images, size, seed=0, **options):
    return augment.crop_shift_flip(images, size, np.arange(len(images)), seed, **options)


@SEEDED
@given(AUGMENTS, SIZES, st.integers(0, 2**32))
def test_every_pixel_is_where_its_point_says(augment, size, seed):
    """Each pixel holds its own x and y."""
    images = [
        np.indices(shape, np.float32)[::-1].transpose(1, 2, 0).copy()
        for shape in ((50, 60), (58, 44))
    ]
    batch = moved(augment, images, size, seed, fill=np.nan)
    pixels = np.indices(size)[::-1].reshape(2, -1).T
    points, _ = placement(augment, images, size, seed).place_points(batch.reshape(2, -1, 2))
    # Near the edges, pixels are repeated or blended.
    assert np.nanmedian(np.abs(points - pixels), axis=1).max() < 0.06


@SEEDED
@given(AUGMENTS, SIZES, st.integers(0, 2**32))
def test_boxes_and_masks_lie_on_what_they_marked(augment, size, seed):
    images, boxes = zip(*map(ellipses, range(seed, seed + 3)), strict=True)
    place, rows = placement(augment, images, size, seed), np.arange(3).repeat(3)
    shares = np.vstack(boxes) / np.tile(place.original_sizes[rows, ::-1], 2)
    corners, is_kept = place.place_boxes(shares, rows)
    masks = [(colours(image) @ [1, 2, 3]).astype(np.uint16)[..., None] for image in images]
    is_own_pixel = np.ones((3, *size), bool)
    if not augment.warps:
        numbered = np.arange(size[0] * size[1], dtype=np.float32).reshape(*size, 1)
        numbers = moved(replace(augment, crop=1), [numbered] * 3, size, seed)[..., 0]
        is_own_pixel = (np.gradient(numbers, axis=1) != 0) & (np.gradient(numbers, axis=2) != 0)
    classes = place.place_classes(masks, np.arange(4), -100)
    for row, image in enumerate(moved(augment, images, size, seed).transpose(0, 3, 1, 2)):
        labels = torch.tensor(np.flatnonzero(is_kept[rows == row]))
        own = torch.tensor(corners[is_kept & (rows == row)])
        # A shift repeats the edge, and no box may lie on those pixels.
        left, top, right, bottom = extent(is_own_pixel[row])
        own -= torch.tensor([left, top] * 2)
        shown = image[:, top:bottom, left:right]
        check_boxes(shown, {"boxes": own, "labels": labels, "iscrowd": labels == 1}, tolerance=2.5)
        check_mask(image, torch.tensor(classes[row]), fill=0)


@SEEDED
@given(AUGMENTS, st.integers(0, 2**32))
def test_the_device_makes_the_same_shifts_and_flips(augment, seed):
    augment = replace(augment, crop=1, rotate=0, scale=0)
    images = np.random.default_rng(seed).integers(0, 256, (6, 9, 12, 1 + seed % 6), np.uint8)
    on_device = augment.shift_flip_on_device(torch.tensor(images), np.arange(6), seed)
    np.testing.assert_array_equal(on_device, moved(augment, images, (9, 12), seed))


@pytest.mark.parametrize(("bands", "dtype"), [(1, np.uint8), (2, np.float32), (9, np.float32)])
def test_each_band_is_warped_alike_and_has_its_own_fill(bands, dtype):
    augment, grey = Augment(rotate=90, scale=0.5), ellipses(0)[0][..., :1].astype(dtype)
    fills = np.arange(bands) + 1.0
    together = moved(augment, [grey.repeat(bands, axis=2)] * 2, (20, 20), fill=fills)
    for band, fill in enumerate(fills):
        alone = moved(augment, [grey] * 2, (20, 20), fill=fill)
        np.testing.assert_allclose(together[..., band], alone[..., 0], atol=4)
        assert (alone == fill).any()


@pytest.mark.parametrize("size", [(23, 23), (110, 110), (200, 23)])
def test_fine_stripes_become_grey_and_do_not_alias(size):
    stripes = np.tile(np.array([0, 255], np.float32), (200, 100))[..., None]
    batch = moved(Augment(rotate=5, shows_all=True), [stripes] * 4, size, fill=127.5)
    assert batch.std() < 20


def test_the_draws_cover_what_was_asked_for():
    images, ids = [np.zeros((10, 10, 1))] * 2000, np.arange(2000)
    across = Augment(rotate=30, scale=0.25).matrices(images, (10, 10), ids, 0)[:, :, 0]
    angles, zooms = np.degrees(np.arctan2(across[:, 1], across[:, 0])), np.hypot(*across.T) / 10
    assert [angles.min(), angles.max()] == pytest.approx([-30, 30], abs=0.2)
    assert [zooms.min(), zooms.max()] == pytest.approx([0.75, 1.25], abs=0.01)


def test_a_box_goes_if_little_is_left_but_never_in_validation():
    images, rows = [np.zeros((100, 100, 1), np.uint8)] * 200, np.arange(200)

    def placed(augment, box):
        return placement(augment, images, (100, 100)).place_boxes(np.tile(box, (200, 1)), rows)

    corners, is_kept = placed(Augment(shift=0.3), [0, 0.4, 0.18, 0.6])
    assert 0 < is_kept.sum() < 200
    np.testing.assert_array_equal(is_kept, corners[:, 2] - corners[:, 0] > 18 / 4)
    assert placed(Augment(crop=0.05), [0, 0, 1, 1])[1].all()
    hair = [0.5, 0.2, 0.502, 0.8]
    assert not placed(Augment(shift=0.1), hair)[1].any()
    corners, is_kept = placed(Augment(shows_all=True), hair)
    assert is_kept.all() and corners[0] == pytest.approx([50, 20, 50.2, 80])


def test_boxes_from_the_loader():
    data = load("boxes", *ALL_MOVES, *UNSCALED)
    assert sum(check_boxes(image, target) for _, image, target in samples(data, 5)) > 25
    validated = samples(data, loader=data.unaugmented("train"))
    assert [check_boxes(image, target) for _, image, target in validated] == [3] * 6
    assert "rotation by up to 180 degrees, zoom by up to 40%" in str(data.inputs[0].describe())


@pytest.mark.parametrize(
    "values",
    [(0, 1, 2, 3), (7, 300, 301, 65535), ((0, 0, 0), (0, 0, 200), (0, 200, 0), (200, 0, 0))],
)
def test_what_is_outside_is_the_mean_colour_and_is_not_scored(values):
    data = load("masks", *ALL_MOVES, source=Ellipses("masks", mask_values=values))
    fill = np.rint(255 * np.array(data.config.dataset.mean))
    assert sum(check_mask(image, mask, fill) for _, image, mask in samples(data, 2)) > 5000


@pytest.mark.parametrize("moves", [("augment.rotate=180",), ()])
def test_pairs_of_points_swap_after_one_flip_and_not_after_two(moves):
    data = load("points", "augment.flip=true", "augment.vertical_flip=true", *moves, *UNSCALED)
    mirrored = {check_points(image, points) for _, image, points in samples(data, 6)}
    assert {True, False} <= mirrored


def test_a_point_that_leaves_the_frame_is_hidden():
    data = load("points", "augment.scale=0.9", "augment.rotate=45", *UNSCALED)
    hidden = 0
    for _, image, points in samples(data, 6):
        for is_set, point in zip(colours(image), points, strict=True):
            if point.isnan().any():
                hidden += 1
                assert point.isnan().all() and not is_set[8:-8, 12:-12].all()
            else:
                assert ((point >= -0.5) & (point <= torch.tensor([63.5, 47.5]))).all()
                assert is_set.sum() < 8 or is_set[round(float(point[1])), round(float(point[0]))]
    assert hidden


@pytest.mark.parametrize("kind", ["boxes", "masks", "points"])
def test_workers_and_the_batch_size_change_nothing(kind):
    alone = everything(load(kind, *ALL_MOVES, "loader.batch_size=1"))
    assert alone == everything(
        load(kind, *ALL_MOVES, "loader.batch_size=4", "loader.num_workers=2")
    )


@pytest.mark.parametrize("move", ["rotate=30", "scale=0.3", "vertical_flip=true"])
def test_each_move_alone_reaches_a_classifier(folder, move):
    overrides = [*folder, "augment=none", f"augment.{move}", "loader.shuffle=false"]
    data = feedline.load(overrides, uint8=True)
    first, second = epoch(data.train)[1], epoch(data.train, 1)[1]
    assert first.dtype == torch.uint8 and not torch.equal(first, second) and data.varies_by_epoch
    assert (data.inputs[0].resident_bytes() is None) == ("flip" not in move)


def test_an_angle_beyond_half_a_turn_is_refused(folder):
    refusal([*folder, "augment.rotate=270"], "0 to 180 degrees")


def test_classes_that_name_directions_are_warned_of(tmp_path, capsys):
    write_folder(tmp_path / "arrows", ["thumb_up", "thumb_down", "fist"])
    feedline.load(["dataset.path=arrows", "augment.rotate=20"])
    assert "name directions" not in capsys.readouterr().err
    feedline.load(["dataset.path=arrows", "augment.vertical_flip=true"])
    warning = capsys.readouterr().err
    assert "thumb_up" in warning and "augment.vertical_flip=false" in warning


@pytest.mark.parametrize("channels", [1, 3])
def test_looking_pixels_up_gives_the_same_bits(monkeypatch, channels):
    data = load(
        "boxes", "dataset.image_size=130", f"dataset.channels={channels}", "augment.erase=1"
    )
    batches = []
    for threads in (1, 8):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        batches.append(next(data.train.batches()).inputs)
    assert torch.equal(*batches)
