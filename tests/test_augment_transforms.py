"""A user's transforms of torchvision's v2, on images with boxes, masks and points."""

import numpy as np
import pytest
import torch
from augment_helpers import (
    Ellipses,
    check_boxes,
    check_mask,
    check_points,
    everything,
    load,
    samples,
)
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedline import FeedlineError

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
FILL = (90, 10, 70)
NORMALISED = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
DETECTION = v2.Compose(
    [
        v2.RandomZoomOut({Image.Image: FILL, "others": 0}, side_range=(1.5, 2), p=1),
        v2.RandomIoUCrop(trials=3),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
        *NORMALISED,
    ]
)
# The fill of the mask is a class's value, and must not become that class.
WARPED = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.RandomAffine(40, scale=(0.6, 1), fill={Image.Image: FILL, "others": 1}),
        v2.Resize((72, 96)),
    ]
)
RESIZED = v2.Compose([v2.Resize((40, 56)), *NORMALISED])
MIRRORED = v2.Lambda(ImageOps.mirror, Image.Image)


@pytest.fixture
def named(monkeypatch):
    """The override that gives this transform."""

    def override(key, transform):
        monkeypatch.setitem(globals(), f"GIVEN_{key}", transform)
        return f"{key}.transform={__name__}:GIVEN_{key}"

    return override


def test_torchvisions_recipe_for_detection(named):
    data = load("boxes", named("augment", DETECTION))
    assert data.config.dataset.mean == pytest.approx(MEAN, abs=1e-4)
    assert data.config.dataset.std == pytest.approx(STD, abs=1e-4)
    seen = list(samples(data, 5))
    assert sum(check_boxes(image, target, tolerance=2) for _, image, target in seen) > 25
    assert any(len(target["labels"]) < 3 for _, _, target in seen)
    validated = samples(data, loader=data.unaugmented("train"))
    assert [check_boxes(image, target) for _, image, target in validated] == [3] * 6


def test_an_image_without_boxes_and_boxes_in_another_format(named):
    source = Ellipses("boxes")
    source.marks[0] = {"boxes": [], "labels": []}
    steps = v2.Compose([DETECTION, v2.ConvertBoundingBoxFormat("CXCYWH")])
    for position, image, target in samples(load("boxes", named("augment", steps), source=source)):
        if position:
            check_boxes(image, target, tolerance=2)
        else:
            assert target["boxes"].shape == (0, 4)


@pytest.mark.parametrize("values", [(0, 1, 2, 3), (0, 1, 300, 65535)])
def test_masks_follow_and_the_fill_is_not_scored(named, values):
    data = load("masks", named("augment", WARPED), source=Ellipses("masks", mask_values=values))
    assert sum(check_mask(image, mask, FILL) for _, image, mask in samples(data, 2)) > 5000


def test_points_follow_and_mirrored_pairs_swap(named):
    data = load("points", named("augment", WARPED))
    mirrored = {check_points(image, points, tolerance=1.5) for _, image, points in samples(data, 4)}
    assert {True, False} <= mirrored


def test_points_stay_hidden_or_become_so(named):
    source = Ellipses("points")
    source.marks[0][4:] = -1
    data = load("points", named("augment", v2.Pad((0, 0, -26, 0))), source=source)
    hidden = {row: points.isnan().all(1).tolist() for row, _, points in samples(data)}
    assert hidden[0] == [False, True, True] and hidden[3] == [False, True, False]


def test_it_runs_once_for_an_image_and_its_target(named):
    calls = []

    def own(image, target):
        calls.append(image.size)
        return v2.RandomHorizontalFlip()(image, target)

    data = load("boxes", named("augment", own))
    calls.clear()
    assert [check_boxes(image, target) for _, image, target in samples(data)] == [3] * 6
    assert len(calls) == 6


def test_workers_and_the_batch_size_change_nothing(named):
    transform = named("augment", DETECTION)
    alone = everything(load("boxes", transform, "loader.batch_size=1"))
    assert alone == everything(
        load("boxes", transform, "loader.batch_size=4", "loader.num_workers=1")
    )


@pytest.mark.parametrize("kind", ["boxes", "masks", "points"])
def test_a_fixed_transform_may_resize(named, kind):
    overrides = "dataset.image_size=auto", "augment.crop=0.9", "augment.flip=true"
    data = load(kind, named("dataset", RESIZED), *overrides)
    assert data.spec.shape == (3, 40, 56)
    (batch,) = data.look_at(np.arange(2))
    assert batch.sizes.tolist() == [[60, 80], [90, 50]]
    for _, image, target in samples(data):
        if kind == "masks":
            assert not check_mask(image, target, FILL)
        else:
            (check_boxes if kind == "boxes" else check_points)(image, target)


def test_the_size_of_a_fixed_transform_outlasts_random_crops(named):
    transforms = named("dataset", v2.Resize((40, 56))), named("augment", DETECTION)
    assert load("boxes", *transforms, "dataset.image_size=auto").spec.shape == (3, 40, 56)


@pytest.mark.parametrize(
    "step",
    [
        v2.Compose([v2.RandomPhotometricDistort(p=1), v2.RandomErasing(1), v2.RandomEqualize()]),
        v2.Resize((230, 97)),
        v2.Compose([v2.Lambda(ImageOps.invert, Image.Image), v2.GaussianBlur(3), v2.Grayscale()]),
    ],
)
def test_colours_and_sizes_may_change_in_any_way(named, step):
    assert everything(load("masks", named("dataset", step), named("augment", step)))


@pytest.mark.parametrize(
    ("kind", "key", "transform", "expected"),
    [
        ("boxes", "augment", v1.RandomHorizontalFlip(), "torchvision.transforms.v2"),
        ("masks", "dataset", ImageOps.mirror, "cannot follow"),
        ("boxes", "augment", v2.Compose([v1.RandomHorizontalFlip()]), "as v2 transforms take"),
        ("boxes", "augment", v2.RandomApply([MIRRORED]), "no longer lie on"),
        ("masks", "augment", MIRRORED, "no longer lie on"),
        ("points", "augment", MIRRORED, "no longer lie on"),
        ("boxes", "dataset", v2.RandomHorizontalFlip(), "Give the rest as augment.transform"),
        ("boxes", "dataset", v2.CenterCrop((60, 80)), "original's pixels"),
        ("masks", "dataset", v2.Pad(2), "original's pixels"),
        ("points", "dataset", MIRRORED, "original's pixels"),
        ("points", "augment", v2.Compose([v2.CenterCrop(30), v2.SanitizeKeyPoints()]), "hidden"),
        (
            "boxes",
            "augment",
            v2.Compose([v2.CenterCrop(30), v2.SanitizeBoundingBoxes(labels_getter=None)]),
            "no longer match",
        ),
        ("boxes", "augment", lambda image, target: image, "one image and its target"),
    ],
)
def test_what_would_part_a_target_from_its_pixels_is_refused(named, kind, key, transform, expected):
    with pytest.raises(FeedlineError, match=expected):
        load(kind, named(key, transform))


def test_warnings(named, capsys):
    source = Ellipses("points")
    source.fields[1] = type(source.fields[1])(
        "target", "numbers", "target", tuple(f"{axis}{n}" for n in "123" for axis in "xy")
    )
    load("points", named("augment", v2.RandomHorizontalFlip()), "augment.rotate=9", source=source)
    warnings = capsys.readouterr().err
    assert "swaps none" in warnings and "takes the place of augment.rotate" in warnings
