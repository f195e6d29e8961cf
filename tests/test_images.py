import errno
import io
import json
import os
import shutil
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import epoch, ids, load_plain, needs_posix, pixels, refusal, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import feedline
from feedline.data.fields.image.decoding import Decoder
from feedline.data.fields.image.raw.jpeg import PlainJpeg
from feedline.data.fields.image.raw.png import PlainPng
from feedline.files import reading as opening

WHOLE = Decoder(None, 10**8)
TRANSFORMS = """
from torchvision import transforms as T
normalised = T.Compose([T.ToTensor(), T.Normalize([0.1, 0.2, 0.3], [0.5, 0.25, 0.125])])
jittered = T.Compose([T.ColorJitter(0.01), T.ToTensor(), T.Normalize([0.5], [0.1])])
plain = T.ToTensor()
cropped = T.RandomResizedCrop(8)
def inverted(image):
    return T.functional.invert(image)
"""


def alone(image, name, **options):
    shutil.rmtree("one", ignore_errors=True)
    Path("one/a").mkdir(parents=True)
    image.save(Path("one/a", name), **options)
    return ["dataset.path=one"]


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "x.JPG", {"quality": 100}),
        ("RGB", "x.jfif", {"quality": 100}),
        ("CMYK", "x.jpeg", {"quality": 100}),
        ("RGB", "x.webp", {"lossless": True}),
        ("RGBA", "x.tif", {}),
        ("RGB", "x.bmp", {}),
        ("P", "x.gif", {}),
        ("P", "x.png", {}),
        ("RGB", "x.jpg", {"format": "PNG"}),
    ],
)
def test_every_kind_of_file_gives_its_colour(mode, name, options):
    found = pixels(alone(Image.new("RGB", (8, 8), (204, 102, 51)).convert(mode), name, **options))
    assert np.abs(found.astype(int) - (204, 102, 51)).max() <= 2


@pytest.mark.parametrize(
    ("image", "name", "grey"),
    [
        (Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), "x.png", 100),
        (Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), "x.tiff", 100),
        (Image.new("1", (8, 8), 1), "x.png", 255),
        (Image.new("LA", (8, 8), (0, 0)), "x.png", 255),
    ],
)
def test_grey_depths_are_scaled(image, name, grey):
    assert np.array_equal(pixels(alone(image, name)), np.full((1, 8, 8, 1), grey))


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.webp", "x.tiff"])
def test_exif_rotation_in_every_container(name):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    found = pixels(alone(Image.fromarray(np.rot90(upright)), name, exif=exif, quality=100))
    assert np.abs(found[0, ..., 0].astype(int) - upright).mean() < 3


def jpeg(size, mode="RGB", **options):
    noise = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    Image.fromarray(noise).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@given(
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.sampled_from(["RGB", "L"]),
    st.sampled_from([{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}]),
    st.sampled_from([None, (2, 2), (6, 6), (20, 20)]),
)
def test_the_quick_jpeg_decoder_gives_pillows_pixels(size, mode, options, cover):
    decoder, content = Decoder(cover, 10**8), jpeg(size, mode, **options)
    with patch("simplejpeg.decode_jpeg", side_effect=ValueError):
        expected, original = decoder.decode(content)
    assert np.array_equal(decoder.decode(content)[0], expected)
    assert original[:2] == size


def decoded_or_refused(decoder, content):
    try:
        image, original = decoder.decode(content)
    except feedline.DamagedSample as error:
        return str(error)
    return image.shape, image.tobytes(), original


def exif_that_turns():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif.tobytes()


JPEG_OPTIONS = [
    *({}, {"progressive": True}, {"keep_rgb": True}, {"comment": "a"}, {"exif": exif_that_turns()}),
    *({"icc_profile": bytes(200)}, {"restart_marker_rows": 1}),
]


@given(
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.sampled_from(["RGB", "L", "CMYK"]),
    st.sampled_from(JPEG_OPTIONS),
    st.sampled_from([None, (2, 2), (6, 6), (20, 20)]),
    st.none() | st.integers(0, 900),
    st.none() | st.tuples(st.integers(2, 700), st.integers(0, 255)),
)
def test_a_jpeg_is_read_and_refused_alike_with_pillows_header_and_without(
    size, mode, options, cover, length, damage
):
    decoder, content = Decoder(cover, 10**5), bytearray(jpeg(size, mode, **options))
    if damage:
        content[damage[0] % len(content)] = damage[1]
    content = bytes(content[:length])
    with patch.object(PlainJpeg, "of", return_value=None):
        expected = decoded_or_refused(decoder, content)
    assert decoded_or_refused(decoder, content) == expected


def test_a_cut_jpeg_is_damaged_and_one_with_stray_bytes_is_not():
    content = jpeg((40, 60))
    with pytest.raises(feedline.DamagedSample, match="truncated"):
        WHOLE.decode(content[:-300])
    stray = content.replace(b"\xff\xda", b"\1\2\3\xff\xda", 1)
    assert np.array_equal(WHOLE.decode(stray)[0], WHOLE.decode(content)[0])


def png(size, mode, **options):
    content = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(noise).convert(mode).save(content, "PNG", **options)
    return content.getvalue()


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from(["RGB", "L", "RGBA", "P", "1"]),
    st.sampled_from([{}, {"compress_level": 0}, {"dpi": (72, 72)}, {"exif": exif_that_turns()}]),
    st.sampled_from([None, (2, 2), (20, 20)]),
    st.none() | st.integers(0, 200),
    st.none() | st.tuples(st.integers(0, 700), st.integers(0, 255)),
)
def test_a_png_is_read_and_refused_alike_with_pillow_and_without(
    size, mode, options, cover, length, damage
):
    decoder, content = Decoder(cover, 10**5), bytearray(png(size, mode, **options))
    if damage:
        content[damage[0] % len(content)] = damage[1]
    content = bytes(content[:length])
    with patch.object(PlainPng, "of", return_value=None):
        expected = decoded_or_refused(decoder, content)
    assert decoded_or_refused(decoder, content) == expected


@pytest.mark.parametrize(("mode", "clear_color"), [("L", 0), ("RGB", (0, 0, 0))])
def test_only_a_plain_and_intact_png_goes_without_pillow(mode, clear_color):
    content = png((20, 30), mode)
    assert np.array_equal(
        PlainPng.of(content).read().squeeze(), np.asarray(Image.open(io.BytesIO(content)))
    )
    assert PlainPng.of(png((20, 30), mode, transparency=clear_color)) is None
    assert PlainPng.of(content[:-1]) is None
    assert PlainPng.of(content[:100] + bytes(4) + content[104:]) is None


def test_pillow_judges_a_png_with_valid_chunks_but_too_few_pixels():
    content = png((20, 30), "L")
    taller = content[12:20] + (21).to_bytes(4) + content[24:29]
    content = content[:12] + taller + zlib.crc32(taller).to_bytes(4) + content[33:]
    with patch.object(PlainPng, "of", return_value=None):
        expected = decoded_or_refused(WHOLE, content)
    assert PlainPng.of(content).height == 21
    assert decoded_or_refused(WHOLE, content) == expected


def test_pngsuite(public):
    files = sorted((public / "pngsuite" / "png").glob("*.png"))
    assert len(files) == 161
    for file in files:
        found = WHOLE.decode(file)[0].astype(float)
        listed = json.loads((public / "pngsuite" / "json" / f"{file.stem}.json").read_text())
        rgba = np.reshape(listed, (*found.shape[:2], 4)) / (257 if file.stem.endswith("16") else 1)
        alpha = rgba[..., 3:] / 255
        assert np.abs(found - (rgba[..., :3] * alpha + 255 * (1 - alpha))).max() <= 2, file.name


def test_phone_photos_are_upright_on_every_route(public):
    overrides = [f"dataset.path={public / 'exif_orientation'}", "dataset.target=none"]
    stored = pixels(overrides)
    assert np.array_equal(stored, pixels([*overrides, "loader.cache=off"]))
    with Image.open(public / "exif_orientation" / "Portrait_1.jpg") as photo:
        expected = np.asarray(ImageOps.fit(photo, stored.shape[2:0:-1]))
    assert len(stored) == 9
    assert stored.shape[1] > stored.shape[2]
    assert np.abs(stored.astype(int) - expected).mean(axis=(1, 2, 3)).max() < 8


def test_mixed_sizes_and_colours(folder):
    Image.new("RGB", (50, 20), (255, 0, 0)).save("photos/a/000.png")
    found = pixels(folder)
    assert found.shape == (30, 12, 12, 3)
    assert (found[0] == (255, 0, 0)).all()
    assert pixels([*folder, "dataset.image_size=[6,9]", "dataset.channels=1"]).shape == (
        30,
        6,
        9,
        1,
    )
    with pytest.raises(
        feedline.FeedlineError, match=r"000.png has \(20, 50, 3\), and .*001.png has"
    ):
        pixels([*folder, "dataset.image_size=original"])


def test_training_inputs_are_normalised(folder):
    _, inputs, _ = epoch(feedline.load([*folder, "augment=none"]).train)
    assert (float(inputs.mean()), float(inputs.std())) == pytest.approx((0, 1), abs=0.01)


@needs_posix
def test_clutter_links_and_nested_folders(folder):
    for name in (
        ".ipynb_checkpoints/x.png",
        "__MACOSX/a/x.png",
        "a/._x.png",
        "a/deep/.hidden/x.png",
        "b/Thumbs.db",
    ):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_bytes(b"clutter")
    shutil.copy("photos/a/000.png", "photos/a/deep/A.PNG")
    Path("photos/c/notes.heic").touch()
    for link, to in (("a/loop", ".."), ("a/deep/again", ".."), ("self", "."), ("c/knot", "knot")):
        Path("photos", link).symlink_to(to)
    write_folder(Path("elsewhere"), "d", 2)
    Path("photos/d").symlink_to("../elsewhere/d")
    data = load_plain(folder)
    assert (data.classes, data.samples["train"]) == (["a", "b", "c", "d"], 33)
    assert "1 .heic" in " ".join(data.notes)


def test_a_wrong_layout_is_shown(folder):
    refusal(
        ["dataset.path=photos/a"], "no class folders", "Found:    photos/a/000.png", "Expected:"
    )
    write_folder(Path("outer/inner"))
    refusal(["dataset.path=outer"], "dataset.path=outer/inner")
    Path("empty").mkdir()
    refusal(["dataset.path=empty"], "holds no images")
    assert feedline.load(write_folder(Path("vehicles"), ["car", "train"])).classes == [
        "car",
        "train",
    ]


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_a_damaged_image_is_named_or_skipped(folder, cache):
    overrides = [*folder, f"loader.cache={cache}", "model=mlp", "trainer.max_epochs=1"]
    whole = feedline.load(overrides)
    sides = [set(ids(whole.train)), set(ids(whole.val))]
    Path("photos/b/012.png").write_bytes(Path("photos/b/012.png").read_bytes()[:90])
    refusal(overrides, "012.png", "dataset.on_error=skip", call=feedline.train)
    data = feedline.load([*overrides, "dataset.on_error=skip"])
    assert [set(ids(data.train)), set(ids(data.val))] == [side - {12} for side in sides]
    result = feedline.train([*overrides, "dataset.on_error=skip"])
    assert result.samples["skipped"] == 1
    assert "012.png" in (result.folder / "skipped.txt").read_text()


def test_skipping_has_limits(folder):
    for file in Path("photos/c").iterdir():
        file.write_bytes(b"")
    refusal([*folder, "dataset.on_error=skip"], "10 of 30", "dataset.max_skipped")
    refusal([*folder, "dataset.on_error=skip", "dataset.max_skipped=0.5"], "for the class c")


def test_other_formats_and_huge_images_are_refused(folder):
    refusal([*folder, "dataset.max_pixels=100"], "12 x 12 pixels", "dataset.max_pixels")
    Image.new("RGB", (4, 4)).save("photos/a/a.jpg", "EPS")
    refusal(folder, "a.jpg: not a JPEG")


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_pillows_guard_stays_for_the_rest_of_the_program(folder, suffix, monkeypatch):
    assert Image.MAX_IMAGE_PIXELS == 89_478_485
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200)
    Image.new("L", (30, 30), 7).save(f"photos/a/giant.{suffix}")
    assert (pixels([*folder, "dataset.image_size=12"])[10] == 7).all()
    with pytest.raises(Image.DecompressionBombError):
        Image.open(f"photos/a/giant.{suffix}")


@pytest.mark.parametrize("failures", [2, 1000])
def test_a_failing_file_system_is_retried_and_never_skipped(folder, monkeypatch, failures):
    overrides, left = [*folder, "dataset.on_error=skip", "loader.num_workers=0"], [failures]

    def flaky(name, **options):
        if name.endswith("005.png") and left[0]:
            left[0] -= 1
            raise OSError(errno.EIO, "Input/output error")
        return Path(name).open("rb")

    with monkeypatch.context() as patch:
        patch.setattr(opening, "open_binary", flaky)
        patch.setattr(opening, "RETRY_SECONDS", (0, 0, 0))
        if failures > 3:
            refusal(overrides, "005.png still fails")
        else:
            feedline.load(overrides)
    assert feedline.load(overrides).samples["skipped"] == 0


@needs_posix
def test_a_read_that_hangs_is_named(folder):
    os.mkfifo("photos/b/stuck.png")
    refusal([*folder, "loader.timeout=1"], "stuck.png", "loader.timeout")


@pytest.mark.parametrize("key", ["augment.transform", "dataset.transform"])
def test_a_transform_that_normalises_puts_both_sides_on_its_scale(folder, key):
    Path("mine.py").write_text(TRANSFORMS)
    raw = torch.from_numpy(pixels(folder)).permute(0, 3, 1, 2) / 255
    expected = (raw - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / torch.tensor(
        [0.5, 0.25, 0.125]
    ).view(3, 1, 1)
    data = feedline.load([*folder, "augment=none", f"{key}=mine:normalised"])
    for order, inputs, _ in (epoch(data.train), epoch(data.val)):
        assert torch.allclose(inputs, expected[order], atol=1e-4)


def test_other_transforms(folder):
    Path("mine.py").write_text(TRANSFORMS)
    jittered = feedline.load([*folder, "augment.transform=mine:jittered"]).config.dataset
    assert (jittered.mean, jittered.std) == ([pytest.approx(0.5)], [pytest.approx(0.1)])
    plain = feedline.load([*folder, "augment.transform=mine:plain"])
    assert torch.allclose(
        epoch(plain.train)[1], epoch(feedline.load([*folder, "augment=none"]).train)[1], atol=1e-5
    )
    assert np.array_equal(
        pixels([*folder, "dataset.transform=mine:inverted"]), 255 - pixels(folder)
    )
    first, second = (
        feedline.load([*folder, "augment.transform=mine:cropped", f"loader.num_workers={n}"])
        for n in (0, 2)
    )
    assert epoch(first.val)[1].shape == (6, 1, 8, 8)
    assert torch.equal(epoch(first.train, 1)[1], epoch(second.train, 1)[1])
    refusal(
        [*folder, "augment.transform=torchvision.transforms:RandomCrop(99)"],
        "augment.transform fails",
    )
    refusal([*folder, "augment.transform=mine:croped"], "Did you mean cropped?")


def test_parts_under_longer_names():
    write_folder(Path("d/seg_train"))
    write_folder(Path("d/seg_test"), count=6)
    data = feedline.load(["dataset.path=d"])
    assert (data.classes, data.samples["test"]) == (["a", "b", "c"], 6)
    assert (
        feedline.load(write_folder(Path("e"), ["test_tube", "train_station"])).samples["test"] == 0
    )
