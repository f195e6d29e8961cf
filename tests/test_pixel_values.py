"""No depth, band, range or transparency of an image is lost in silence."""

import json
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import epoch, load_plain, pixels, refusal
from hypothesis import given
from hypothesis import strategies as st
from image_files import by_opencv, class_folders, save, tiff, warnings_in
from PIL import Image, ImageOps

import feedline
from feedline.data.fields.image.decoding import Decoder
from feedline.data.fields.image.values.format import PixelFormat
from feedline.inference.export import description

RAW = ["dataset.mean=0", "dataset.std=1"]
QUICK = ["model=mlp", "trainer.max_epochs=1"]
DECODER = Decoder(None, 10**8)


def ramp(low, high, dtype, shape=(16, 16)):
    return np.linspace(low, high, np.prod(shape)).reshape(shape).astype(dtype)


def noise(shape, dtype=np.uint8, high=120):
    return np.random.default_rng(0).uniform(1, high, shape).astype(dtype)


def shares(overrides, **objects):
    """N x H x W x C, with black at 0 and white at 1."""
    inputs = epoch(load_plain([*overrides, *RAW], **objects).train)[1]
    return inputs.permute(0, 2, 3, 1).numpy()


def values_of(content):
    return DECODER.with_image(content, lambda image: image.read())


@pytest.mark.parametrize(
    ("low", "high", "dtype", "extension"),
    [
        (0, 4095, np.uint16, "png"),
        (30_000, 30_255, np.uint16, "tif"),
        (0, 510, np.uint16, "pgm"),
        (2_000_000_000, 2_000_000_255, np.int32, "tif"),
        (-20, 900, np.float32, "tif"),
        (0, 1e-9, np.float32, "tif"),
    ],
)
def test_a_deep_image_keeps_every_level(low, high, dtype, extension, capsys):
    found = shares(class_folders(lambda _: ramp(low, high, dtype), extension))[0].reshape(-1)
    assert len(set(found)) == 256
    assert found == pytest.approx(np.linspace(0, 1, 256), abs=0.005)
    assert not warnings_in(capsys)


@pytest.mark.parametrize("extension", ["png", "tif", "ppm"])
def test_colours_of_16_bits_keep_their_low_bits(extension):
    colors = ramp(0, 191, np.uint16, (8, 8, 3))
    found = shares(class_folders(lambda _: by_opencv(f".{extension}", colors), extension))
    assert np.allclose(found[0] * 191, colors, atol=1e-3)


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_brightness_stays_comparable_between_images(cache):
    overrides = class_folders(lambda index: ramp(0, 1000 if index % 2 else 100, np.uint16))
    found = shares([*overrides, f"loader.cache={cache}"])
    assert found.max(axis=(1, 2, 3)) == pytest.approx([0.1] * 4 + [1] * 4)
    window = shares([*overrides, "dataset.pixel_range=[50,150]"])
    assert window.max(axis=(1, 2, 3)) == pytest.approx([0.5] * 4 + [1] * 4)
    assert window.min() == 0
    refusal([*overrides, "dataset.pixel_range=[5,5]"], "a lower and then a higher")


def test_one_hot_pixel_flattens_nothing():
    def draw(index):
        image = ramp(1000, 1010, np.uint16)
        image[0, 0] = 65535 if index == 0 else 1000
        return image

    assert len(epoch(load_plain(class_folders(draw)).train)[1][1].unique()) == 11


def test_missing_values_are_black_and_do_not_spread(capsys):
    image = np.full((32, 32, 1), 50, np.float32)
    image[:, 16:], image[::2, ::2], image[:8] = 90, np.nan, -9999
    image[-1, -1], image[-1, -2] = np.inf, np.finfo(np.float32).min
    overrides = class_folders(lambda _: tiff(image, more={42113: b"-9999\0"}), "tif")
    found = shares([*overrides, "dataset.image_size=4"])[0, ..., 0]
    assert found == pytest.approx(np.array([[0, 0, 0, 0], *[[0, 0, 1, 1]] * 3]), abs=1e-5)
    assert warnings_in(capsys).count("missing values") == 1


def test_the_range_goes_with_the_run(caplog):
    overrides = class_folders(lambda index: ramp(-20, 500 + 400 * (index % 2), np.float32), "tif")
    run = feedline.load_run(feedline.train([*overrides, *QUICK, *RAW]).folder)
    about = json.loads(json.dumps(description(run)))["inputs"][0]
    assert about["pixel_range"] == [-20, 900]
    assert "(value - low) / (high - low)" in about["takes"]
    seen = []
    run.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    run.predict("photos/a/00.tif")
    assert "WARNING" not in caplog.text
    save("bright.tif", ramp(-20, 1820, np.float32))
    run.predict("bright.tif")
    assert [float(batch.max()) for batch in seen] == pytest.approx([520 / 920, 2])
    assert "far outside the range that the run was trained on, -20 to 900" in caplog.text


def test_images_of_8_bits_among_deeper_ones_span_the_range(capsys):
    images = ramp(0, 255, np.uint8), ramp(0, 4095, np.uint16)
    found = shares(class_folders(lambda index: images[index % 2]))
    assert np.allclose(found[0], found[-1], atol=0.005)
    assert "one depth" in warnings_in(capsys)


@given(
    st.tuples(st.integers(1, 20), st.integers(1, 40), st.integers(1, 7)),
    st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]),
    st.sampled_from("<>"),
    st.sampled_from([None, 16]),
    st.booleans(),
    st.booleans(),
)
def test_a_tiff_of_any_layout_gives_its_values(shape, dtype, order, tile, planar, deflate):
    values = noise(shape, dtype)
    content = tiff(values, order=order, tile=tile, planar=planar, deflate=deflate)
    assert np.array_equal(values_of(content), values)


@pytest.mark.parametrize(("dtype", "predictor"), [("u2", 1), ("u2", 2), ("i2", 2), ("f4", 3)])
@pytest.mark.parametrize("compression", [5, 8])
def test_a_tiff_from_another_writer_gives_its_values(dtype, predictor, compression):
    values = noise((70, 90, 3), dtype, 30_000)
    options = cv2.IMWRITE_TIFF_COMPRESSION, compression, cv2.IMWRITE_TIFF_PREDICTOR, predictor
    assert np.array_equal(values_of(by_opencv(".tif", values, *options)), values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_upright(orientation):
    values = noise((3, 5, 1), np.uint16)
    turned = Image.fromarray(values[..., 0])
    turned.getexif()[274] = orientation
    found = values_of(tiff(values, more={274: [orientation]}))
    assert np.array_equal(found[..., 0], ImageOps.exif_transpose(turned))


@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_tiff_is_read_or_named(edits):
    content = bytearray(tiff(noise((5, 4, 5), np.uint16), deflate=True, planar=True))
    for place, value in edits:
        content[-1 - place % 300] = value
    try:
        DECODER.decode(bytes(content))
    except feedline.DamagedSample as error:
        assert str(error)


def test_a_later_page_with_an_unknown_compression_is_damage():
    save("pages.tif", list(noise((2, 4, 4))))
    head, _, tail = Path("pages.tif").read_bytes().rpartition(struct.pack("<HHII", 259, 3, 1, 1))
    with pytest.raises(feedline.DamagedSample):
        Decoder.of(PixelFormat(stacks_pages=True), 100).decode(
            head + struct.pack("<HHII", 259, 3, 1, 11) + tail
        )


@pytest.mark.parametrize(("bands", "dtype"), [(2, "u1"), (4, "u1"), (13, "u2"), (200, "f4")])
def test_every_band_is_a_channel(bands, dtype):
    levels = np.linspace(0, 255, bands).astype(dtype)
    overrides = class_folders(lambda _: tiff(np.tile(levels, (20, 20, 1))), "tif")
    data = feedline.load([*overrides, *RAW, "dataset.image_size=7", "augment=standard"])
    found = epoch(data.train)[1].permute(0, 2, 3, 1)
    assert found.shape[1:] == (7, 7, bands)
    assert np.allclose(found * 255, levels, atol=1e-2)


def test_bands_train_and_are_checked_and_predicted(cli, capsys):
    overrides = class_folders(lambda index: tiff(noise((8, 8, 5), "u2", 900 + index)), "tif")
    assert cli("check", *overrides)[0] == 0
    run = feedline.load_run(feedline.train([*overrides, "trainer.max_epochs=1"]).folder)
    assert len(run.predict("photos")) == 8
    save("rgb.png", noise((8, 8, 3)))
    with pytest.raises(feedline.FeedlineError, match="3 bands, where the run takes 5"):
        run.predict("rgb.png")
    transform = "dataset.transform=torchvision.transforms:ToTensor"
    assert feedline.load([*overrides, transform]).spec.shape == (3, 8, 8)
    assert "only the first 3 are used" in warnings_in(capsys)


def test_a_fourth_band_that_is_a_measurement_is_kept(capsys):
    images, labels = noise((8, 6, 6, 4)), np.arange(8) % 2
    assert np.allclose(shares([], dataset=(images, labels)) * 255, images, atol=1e-3)
    assert shares(class_folders(lambda _: images[0], "tif")).shape[3] == 4
    assert not warnings_in(capsys)
    first_three = shares(["dataset.channels=3"], dataset=(images, labels))
    assert np.allclose(first_three * 255, images[..., :3], atol=1e-3)
    as_png = class_folders(lambda _: images[0], root="png")
    assert shares(as_png).shape[3] == 3
    assert "dataset.channels=4 keeps it" in warnings_in(capsys)
    assert np.array_equal(pixels([*as_png, "dataset.channels=4"])[0], images[0])
    images[..., 3] = 255
    assert shares([], dataset=(images, labels)).shape[3] == 3


def test_cmyk_keeps_its_inks_if_asked():
    inks = noise((6, 6, 4))
    overrides = class_folders(lambda _: Image.frombytes("CMYK", (6, 6), inks.tobytes()), "tif")
    assert np.array_equal(pixels([*overrides, "dataset.channels=4"])[0], inks)


def test_grey_pages_are_bands(capsys):
    pages = list(noise((5, 6, 6)))
    found = pixels(class_folders(lambda _: pages, "tif"))
    assert np.array_equal(found[0], np.stack(pages, axis=2))
    with_preview = class_folders(lambda _: [pages[0], pages[0][::3, ::3]], "tif", root="previews")
    assert pixels(with_preview).shape[3] == 1
    assert not warnings_in(capsys)


@pytest.mark.parametrize("extension", ["gif", "png", "tif"])
def test_further_frames_are_mentioned_by_every_run(extension, capsys):
    frames = list(noise((4, 6, 6)))
    overrides = class_folders(lambda index: frames[: 2 + index % 2], extension)
    for _ in range(2):
        assert np.array_equal(pixels(overrides)[0, ..., 0], frames[0])
        assert warnings_in(capsys).count("several frames or pages") == 1


def stroke(color, mode="RGBA"):
    """The colour is everywhere, and only alpha has the shape."""
    image = np.full((12, 12, 4), color, np.uint8)
    image[..., 3] = 0
    image[2:10, 4:7, 3] = 255
    if mode != "P":
        return Image.fromarray(image).convert(mode)
    indexed = Image.fromarray(image[..., 3] // 255)
    indexed.putpalette([color] * 6)
    indexed.info["transparency"] = 0
    return indexed


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("colors", "background"), [([0], 255), ([255], 0), ([0, 255], 128)])
def test_a_drawing_on_transparency_stays_visible(mode, colors, background):
    found = pixels(class_folders(lambda index: stroke(colors[index % len(colors)], mode)))
    assert (found[:, 0, 0] == background).all()
    assert set(found[:, 5, 5].flat) == set(colors)


def test_the_background_goes_with_the_run(caplog):
    run = feedline.load_run(feedline.train([*class_folders(lambda _: stroke(255)), *QUICK]).folder)
    assert "over black" in description(run)["inputs"][0]["takes"]
    run.predict([stroke(0)])
    assert "vanishes on the black" in caplog.text


def test_alpha_that_was_never_set_hides_nothing():
    image = noise((6, 6, 4)) * np.uint8([1, 1, 1, 0])
    assert np.array_equal(pixels(class_folders(lambda _: image))[0], image[..., :3])


def test_version_1_reads_as_it_did(capsys):
    old = "dataset.reading_version=1"
    assert pixels([*class_folders(lambda _: ramp(0, 4095, np.uint16)), old]).max() == 16
    assert pixels([*class_folders(lambda _: stroke(255), root="white"), old]).min() == 255
    pages = class_folders(lambda _: list(noise((5, 6, 6))), "tif", root="pages")
    assert pixels([*pages, old]).shape[3] == 1
    assert not warnings_in(capsys)


def png_header(width, height):
    fields = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + fields + struct.pack(">I", zlib.crc32(fields))
    return b"\x89PNG\r\n\x1a\n" + chunk + struct.pack(">I", 1) + b"IDAT\0"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (png_header(60_000, 60_000), "dataset.max_pixels"),
        (tiff(noise((1, 1, 400)), more={256: [9000], 257: [9000]}), "count 100 times"),
        (tiff(noise((1, 1, 600))), "600 bands"),
        (tiff(noise((4, 4, 1)), tile=16, more={322: [2**15], 323: [2**15]}), "tiles"),
    ],
    ids=["pixels", "pixels and bands", "bands", "tiles"],
)
def test_a_bomb_is_refused_by_its_header(content, reason):
    with pytest.raises(feedline.DamagedSample, match=reason):
        DECODER.decode(content)


def test_a_huge_palette_image_is_not_decoded(monkeypatch):
    save("huge.gif", Image.fromarray(noise((8, 8, 3))).convert("P"))
    content = Path("huge.gif").read_bytes()
    monkeypatch.delattr("PIL.ImageFile.ImageFile.load")
    with pytest.raises(feedline.DamagedSample, match="65,535 x 65,535"):
        DECODER.decode(content[:6] + b"\xff" * 4 + content[10:])


def test_a_huge_file_is_refused_before_it_is_read(monkeypatch):
    with Path("huge.png").open("wb") as file:
        file.write(png_header(60_000, 60_000))
        file.truncate(2**27)
    monkeypatch.delattr("feedline.data.fields.image.decoding.read_file")
    with pytest.raises(feedline.DamagedSample, match="60,000 x 60,000"):
        DECODER.decode("huge.png")


def test_pillows_limit_stays_as_the_caller_set_it(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50)
    overrides = class_folders(lambda _: tiff(noise((9, 9, 5), "u2"), deflate=True), "tif")
    assert torch.isfinite(epoch(feedline.load(overrides).train)[1]).all()
    assert Image.MAX_IMAGE_PIXELS == 50
