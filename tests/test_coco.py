"""dataset=coco: its layouts, its odd files, its store, and its masks beside pycocotools'."""

import gzip
import json
import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers import epoch, load_plain, refusal, split_sizes, write_file
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools import mask as reference

import feedline
from feedline import FeedlineError
from feedline.cache import stores
from feedline.config.compose import compose
from feedline.data.formats import coco_sources, holds_coco
from feedline.data.formats.layouts.boxes.coco import json_stream, parsing, shapes
from feedline.errors import DamagedSample

HEIGHT, WIDTH = 24, 32
CATEGORIES = [{"id": 7, "name": "dog"}, {"id": 0, "name": "cat"}]
FULL_SIZE = [f"dataset.image_size=[{HEIGHT},{WIDTH}]"]
MASKS = {"target_kinds": ("mask",)}


def content(names=("a.png", "b.png"), **changes):
    """The first image has a dog, the second a cat, and so on."""
    images = [
        {"id": 10 + place, "file_name": name, "height": HEIGHT, "width": WIDTH}
        for place, name in enumerate(names)
    ]
    annotations = [
        {"id": place, "image_id": 10 + place, "category_id": 0 if place % 2 else 7}
        | {"bbox": [1, 2, 8, 4], "segmentation": [rectangle(1, 2, 9, 6)]}
        for place in range(len(names))
    ]
    return {"images": images, "annotations": annotations, "categories": CATEGORIES} | changes


def rectangle(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def write(file, document=None, folder=None, names=("a.png", "b.png"), size=(WIDTH, HEIGHT)):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(json.dumps(content(names) if document is None else document))
    for name in names:
        path = Path(folder or Path(file).parent, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (90, 20, 20)).save(path)


def with_first(**changes):
    document = content()
    document["annotations"][0] |= changes
    return document


@cache
def defaults():
    return replace(compose(["dataset=coco"]).config.dataset, options={})


def opened(path="d", root=None, **settings):
    return coco_sources(replace(defaults(), path=path, **settings), root=root)


def refused(*expected, **settings):
    refusal(None, *expected, call=lambda _: opened(**settings))


def paths(source):
    return [Path(source.locate(place)).as_posix() for place in range(len(source))]


def folders(parts):
    return {part: paths(source)[0].rpartition("/")[0] for part, source in parts.items()}


def boxes(source):
    names = source.fields[1].names
    return [
        [(names[label], *box) for label, box in zip(one.labels, one.corners.tolist(), strict=True)]
        for one in source.read(np.arange(len(source)))["boxes"]
    ]


def first_mask(source):
    return np.asarray(source.read(np.arange(1))["mask"][0])


def recognised(path="d", **settings):
    return holds_coco(replace(defaults(), path=path, **settings))


@pytest.mark.parametrize("above", ["d", "d/images"])
def test_the_original_layout_with_the_files_of_other_tasks(above):
    for part in ("train2017", "val2017"):
        write(f"d/annotations/instances_{part}.json", folder=f"{above}/{part}")
        write(
            f"d/annotations/person_keypoints_{part}.json", with_first(bbox=[0, 0, 1, 1]), names=()
        )
        write(f"d/annotations/stuff_{part}.json", content(), names=())
        captions = content(annotations=[{"image_id": 10, "caption": 'a "bbox": sign'}])
        write(f"d/annotations/captions_{part}.json", captions, names=())
        panoptic = content(
            annotations=[{"image_id": 10, "segments_info": content()["annotations"]}]
        )
        write(f"d/annotations/panoptic_{part}.json", panoptic, names=())
    unlabelled = {"images": content()["images"]}
    write("d/annotations/image_info_test2017.json", unlabelled, f"{above}/test2017")
    assert recognised()
    parts = opened()
    assert folders(parts) == {"train": f"{above}/train2017", "val": f"{above}/val2017"}
    assert boxes(parts["train"]) == [[("dog", 1, 2, 9, 6)], [("cat", 1, 2, 9, 6)]]
    assert parts["train"].fields[1].ids == (0, 7)
    assert folders(opened(target="none"))["test"] == f"{above}/test2017"
    assert folders(opened("d/annotations/instances_val2017.json")) == {"train": f"{above}/val2017"}
    refused("caption", "instances", path="d/annotations/captions_val2017.json")


@pytest.mark.parametrize(
    "layout",
    [
        {
            "train": ("train/_annotations.coco.json", "train"),
            "val": ("valid/_annotations.coco.json", "valid"),
            "test": ("test/_annotations.coco.json", "test"),
        },
        {"train": ("valid/_annotations.coco.json", "valid")},
        {"train": ("annotations/instances_default.json", "images")},
        {"train": ("unpacked/annotations/instances_default.json", "unpacked/images/default")},
        {
            "train": ("annotations/instances_Train.json", "images/Train"),
            "val": ("annotations/instances_Validation.json", "images/Validation"),
        },
        {
            "train": ("annotations/train/all.json", "images/train"),
            "val": ("annotations/val/all.json", "images/val"),
        },
        {"train": ("result.json", "images")},
        {"train": ("labels.json", "some/where/else")},
    ],
)
def test_the_layouts_of_exports(layout):
    for file, folder in layout.values():
        write(f"d/{file}", folder=f"d/{folder}")
    assert recognised()
    assert folders(opened()) == {part: f"d/{folder}" for part, (_, folder) in layout.items()}


@pytest.mark.parametrize(
    "start",
    ["images\\", "C:\\Users\\me\\set\\images\\", "/home/me/upload/1/", "../../media/upload/1/"],
)
def test_the_paths_of_another_machine(start):
    write("d/result.json", content([f"{start}a.png", f"{start}b.png"]), "d/images")
    assert paths(opened()["train"]) == ["d/images/a.png", "d/images/b.png"]


def test_a_url_names_each_images_folder():
    document = content()
    for image, folder in zip(document["images"], ("train2017", "val2017"), strict=True):
        image["coco_url"] = f"http://images.invalid/{folder}/{image.pop('file_name')}"
        write("d/lvis_v1_val.json", document, f"d/{folder}")
    assert paths(opened()["train"]) == ["d/train2017/a.png", "d/val2017/b.png"]


def test_the_keys_that_name_parts_and_images():
    write("labels/one.json", folder="far/train")
    write("other/two.json", folder="other")
    write("lone/x/one.json", content(), names=())
    refused("None of the images", "a.png", "dataset.root", path="lone/x/one.json")
    parts = opened(
        "lone/x/one.json", root="far/train", val_path="other", test_path="other/two.json"
    )
    assert folders(parts) == {"train": "far/train", "val": "other", "test": "other"}
    write("other/three.json")
    refused("three.json", "two.json", "same part", path="other")
    parts = opened("other", val_path="other/three.json")
    assert "shares 2 images with the training part" in parts["train"].notes[-1]
    refused("dataset.val_path", "no annotations", path="other/two.json", val_path="far/train")


def test_a_missing_image_has_no_stand_in():
    write("d/annotations/train.json", folder="d/train")
    write("d/annotations/val.json", folder="d/val")
    Path("d/val/b.png").unlink()
    assert paths(opened(root="d/train")["val"]) == ["d/val/a.png", "d/val/b.png"]
    refusal(["dataset.path=d"], "d/val/b.png")
    write("e/x.json", content(["one/a.png", "two/a.png"]), "e/images")
    refused("one/a.png and two/a.png", path="e")


def test_categories_go_by_name_across_parts():
    parent = {"id": 3, "name": "dog", "supercategory": "none"}
    write("d/train/x.json", content(categories=[parent, *CATEGORIES]))
    write("d/val/x.json", content(categories=[{"id": 7, "name": "emu"}, {"id": 0, "name": "dog"}]))
    parts = opened()
    assert [image[0][0] for image in boxes(parts["val"])] == ["emu", "dog"]
    assert parts["train"].fields == parts["val"].fields
    assert parts["val"].fields[1].names == ("cat", "dog", "emu")
    assert parts["val"].fields[1].ids == (0, 7, 8)


def test_two_categories_of_one_name_are_one_class():
    write("d/x.json", content(categories=[{"id": 7, "name": "dog"}, {"id": 0, "name": "dog"}]))
    source = opened()["train"]
    assert source.fields[1].names == ("dog",)
    assert "one class: dog" in source.notes[0]


@pytest.mark.parametrize(
    ("changes", "expected", "note"),
    [
        ({"bbox": None}, [("dog", 1, 2, 9, 6)], None),
        ({"bbox": [0, 0, 0, 0]}, [("dog", 1, 2, 9, 6)], None),
        ({"bbox": ["3", "2", "1.5", "4"]}, [("dog", 3, 2, 4.5, 6)], None),
        ({"image_id": "10", "category_id": 7.0}, [("dog", 1, 2, 9, 6)], None),
        (
            {"bbox": [], "segmentation": {"size": [HEIGHT, WIDTH], "counts": [26, 3, 739]}},
            [("dog", 1, 2, 2, 5)],
            None,
        ),
        ({"bbox": [math.nan] * 4, "segmentation": []}, [], "1 annotation in x.json without a bbox"),
        ({"image_id": 99}, [], "not listed (image_id 99)"),
    ],
)
def test_odd_annotations(changes, expected, note):
    write("d/x.json", with_first(**changes))
    source = opened()["train"]
    assert boxes(source)[0] == expected
    assert note in source.notes[0] if note else not source.notes


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (with_first(category_id=8), "category_id 8, but its categories have the ids 7, 0"),
        (with_first(bbox=[1, 2, 3]), "entry 1 of annotations: its bbox is [1, 2, 3]"),
        (with_first(image_id=[1]), "no image_id"),
        (content(images=[{"id": 1, "file_name": "a.png"}]), "belongs to a listed image"),
        (content(images=[{"id": 1, "file_name": name} for name in "ab"]), "b has the id 1, as a"),
        (content(images=[{"id": 1}]), "no file_name"),
        (content(images=["a.png"]), "no JSON object"),
        (content(annotations=[]), "has no annotations"),
        (content(annotations=with_first(bbox=[0.1] * 4)["annotations"][:1]), "shares of the image"),
        ([{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}], "holds results"),
        ({"rows": [1]}, "lists no images"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(document, expected):
    write("d/x.json", document)
    refused("x.json", expected, path="d/x.json")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"", "not valid JSON"),
        (json.dumps(content()).encode()[:-30], "not valid JSON"),
        (json.dumps(content()).encode() * 2, "not valid JSON"),
        (b'{"info": ' + b"[" * 100_000, "nested more than 100"),
        (b'{"info": "' + b"a," * 200_000, "dataset.max_record_bytes"),
        (b'{"info": "caf\xe9 noir"}', "dataset.encoding"),
    ],
    ids=range(6),
)
def test_broken_json(text, expected):
    Path("x.json").write_bytes(text)
    refused(expected, path="x.json", max_record_bytes=100_000)


def test_text_ids_and_the_columns_of_the_split():
    names = [f"{number:02}.png" for number in range(12)]
    document = content(names, categories=[{"id": "n7", "name": "dog"}])
    for number, image in enumerate(document["images"]):
        image |= {"id": f"{number:03}", "clip": {"id": number // 4}}
        image["fold"] = "val" if number < 5 else "train"
        document["annotations"][number] |= {"image_id": image["id"], "category_id": "n7"}
    write("d/x.json", document, names=names)
    assert opened()["train"].column("image_id")[0][1].as_py() == "001"
    with feedline.load(["dataset.path=d", "split.group=clip.id", "split.val=0.34"]) as data:
        held_out = data.splits.positions["val"]
        assert len(held_out) == 4
        assert len(set(held_out // 4)) == 1
    write("d/x.json", json.loads(json.dumps(document).replace('"fold"', '"split"')), names=())
    with feedline.load(["dataset.path=d"]) as data:
        assert data.splits.positions["val"].tolist() == [0, 1, 2, 3, 4]


def test_without_a_target_it_gives_the_images():
    write("d/x.json", {"images": content()["images"]})
    for path in ("d", "d/x.json"):
        assert recognised(path)
        source = opened(path, target="none")["train"]
        assert [field.name for field in source.fields] == ["image"]
        assert source.column("image_id")[0].to_pylist() == [10, 11]
    Path("d/x.json").unlink()
    assert paths(opened(target="none")["train"]) == ["d/a.png", "d/b.png"]
    refused("has no COCO file")


def test_images_with_other_labels_are_read_as_before():
    write("classes/x.json", names=["cat/a.png", "dog/b.png"])
    write("listed/x.json")
    write_file("listed/labels.csv", "image,label\na.png,x\nb.png,y\n")
    write("masked/x.json", folder="masked/images")
    write("masked/x.json", folder="masked/masks")
    labelled = [image | {"label": "x"} for image in content()["images"]]
    write("fields/x.json", {"images": labelled})
    write_file("lines/x.json", f"{json.dumps(content())}\n" * 2)
    for path in ("classes", "listed", "masked", "fields/x.json", "lines/x.json"):
        assert not recognised(path), path
    assert recognised("listed/x.json")
    assert not recognised("listed/x.json", target="width")


def test_a_large_file_is_parsed_once(monkeypatch):
    parsed, parse = [], parsing._Parser.parse
    monkeypatch.setattr(parsing._Parser, "parse", lambda self: parsed.append(1) or parse(self))

    def first_box(**settings):
        return boxes(opened(**({"uses_cache": True} | settings))["train"])[0][0]

    padding = {"info": "x" * 2**20}
    write("d/x.json", content() | padding)
    assert first_box(uses_cache=False) == first_box(cache_limit=10.0)
    assert (len(parsed), stores()) == (2, [])
    assert first_box() == first_box() == ("dog", 1, 2, 9, 6)
    assert len(parsed) == 3
    (stores()[0].folder / "corners").write_bytes(bytes(64))
    assert first_box() == ("dog", 1, 2, 9, 6)
    write("d/x.json", with_first(bbox=[2, 2, 8, 4]) | padding)
    assert first_box() == ("dog", 2, 2, 10, 6)
    assert len(stores()) == 1
    masks = [first_mask(opened(uses_cache=True, **MASKS)["train"]) for _ in range(2)]
    assert (len(parsed), masks[1].sum()) == (6, 2 * 32)
    monkeypatch.setenv("FEEDLINE_CACHE", "d/x.json/cache")
    assert first_box() == ("dog", 2, 2, 10, 6)


JSON_VALUES = st.recursive(
    st.none()
    | st.floats()
    | st.integers(-(10**22), 10**22)
    | st.lists(st.sampled_from(['"', "\\", ",", "NaN", "é", "1" * 20, "]"])).map("".join),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=2), values),
    max_leaves=8,
)


def as_streamed(value):
    if isinstance(value, dict):
        return {key: as_streamed(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(as_streamed, value))
    if isinstance(value, int) and abs(value) >= 10**18:
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


@given(
    st.lists(JSON_VALUES, max_size=4),
    st.integers(3, 40),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([bytes, gzip.compress]),
)
def test_the_stream_gives_what_python_wrote(monkeypatch, entries, block_bytes, encoding, packed):
    monkeypatch.setattr(json_stream, "_BLOCK_BYTES", block_bytes)
    text = json.dumps({"info": {"rows": entries}, "rows": entries}, ensure_ascii=False)
    Path("x.json").write_bytes(packed(text.encode(encoding)))
    streamed = list(json_stream.JsonStream(Path("x.json"), defaults()).entries())
    assert streamed == [("rows", as_streamed(entry)) for entry in entries]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 1), st.sampled_from(CATEGORIES), st.integers(2, 99), st.booleans()
        ),
        min_size=1,
    ),
    st.permutations(["images", "annotations", "categories"]),
)
def test_each_image_gets_its_own_boxes_in_any_order_of_keys(objects, keys):
    annotations = [
        {"image_id": 10 + image, "category_id": category["id"], "bbox": [x / 2, 1, 2, 3]}
        | ({"iscrowd": 1} if is_crowd else {})
        for image, category, x, is_crowd in objects
    ]
    document = content(annotations=annotations)
    write("d/x.json", {key: document[key] for key in keys})
    source = opened()["train"]
    for image, annotation in enumerate(source.read(np.arange(2))["boxes"]):
        own = [one[1:] for one in objects if one[0] == image]
        expected = [(category["name"], x / 2, 1, x / 2 + 2, 4) for category, x, _ in own]
        assert boxes(source)[image] == expected
        assert annotation.is_crowd.tolist() == [is_crowd for *_, is_crowd in own]


@given(JSON_VALUES, st.sampled_from(["bbox", "segmentation", "image_id", "category_id", "iscrowd"]))
def test_any_value_gives_a_result_or_a_message(value, key):
    write("d/x.json", with_first(**({"bbox": None} | {key: value})))
    for settings in ({}, MASKS):
        try:
            assert len(opened("d/x.json", **settings)["train"].read(np.arange(2))["image"]) == 2
        except FeedlineError as error:
            assert "x.json" in str(error)


def drawn(segmentation):
    pixels = np.zeros(HEIGHT * WIDTH, np.uint8)
    pixels[shapes.covered_pixels(shapes.pack(segmentation), HEIGHT, WIDTH)] = 1
    return pixels.reshape(WIDTH, HEIGHT).T


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(st.integers(0, 2**32))
def test_shapes_have_the_pixels_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(3, 9, random.integers(1, 4))
    polygons = [random.uniform(-8, 40, 2 * count).round(seed % 3).tolist() for count in counts]
    encoded = reference.merge(reference.frPyObjects(polygons, HEIGHT, WIDTH))
    expected = reference.decode(encoded)
    edges = np.flatnonzero(np.diff(expected.ravel("F"), prepend=0))
    runs = np.diff([0, *edges, expected.size]).tolist()
    assert (drawn(polygons) == expected).all()
    for counts in (runs, encoded["counts"].decode()):
        assert (drawn({"size": [HEIGHT, WIDTH], "counts": counts}) == expected).all()


def test_small_objects_lie_on_large_ones_and_all_on_crowds():
    objects = [(0, rectangle(4, 4, 6, 6), 0), (7, rectangle(2, 2, 12, 12), 0)]
    objects += [(0, rectangle(10, 10, 14, 14), 1)]
    annotations = [
        {"image_id": 10, "category_id": category, "segmentation": [polygon], "iscrowd": is_crowd}
        for category, polygon, is_crowd in objects
    ]
    write("d/x.json", content(annotations=annotations))
    with load_plain(["dataset.path=d", "dataset.task=segmentation", *FULL_SIZE]) as data:
        assert data.spec.classes == ("background", "cat", "dog")
        masks = epoch(data.train)[2].numpy()
    assert masks[0].diagonal()[:15].tolist() == [0, 0, 2, 2, 1, 1, *[2] * 6, 1, 1, 0]
    assert not masks[1].any()


@pytest.mark.parametrize("count", [254, 255, 300])
def test_each_of_many_classes_keeps_even_one_pixel(count):
    categories = [{"id": number, "name": f"c{number:03}"} for number in range(count)]
    annotations = [
        {"image_id": 10 + number % 2, "category_id": number}
        | {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [number, 1, 767 - number]}}
        for number in range(count)
    ]
    write("d/x.json", content(annotations=annotations, categories=categories))
    with load_plain(["dataset.path=d", "dataset.task=segmentation", *FULL_SIZE]) as data:
        indices = epoch(data.train)[2].numpy().sum(axis=0).ravel("F")
        names = [data.spec.classes[index] for index in indices[: count + 1]]
    assert names == [*(category["name"] for category in categories), "background"]


def test_a_large_mask_takes_its_size_from_the_image():
    document = content(["a.png"], images=[{"id": 10, "file_name": "a.png"}])
    write("d/x.json", document, names=["a.png"], size=(1100, 1000))
    with load_plain(["dataset.path=d", "dataset.task=segmentation"]) as data:
        assert data.spec.classes == ("background", "dog")


@pytest.mark.parametrize(
    ("segmentation", "expected"),
    [
        ([], "no segmentation"),
        ([[1, 2, 3, 4, 5]], "no pairs"),
        ([[1, 2], [3, 4], [5, 1]], "one point each"),
        ([[0, 0, 1e12, 0, 5, 5]], "far beyond"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 10**6]}, "do not add up"),
        ({"size": [HEIGHT, WIDTH], "counts": [800, -32]}, "do not add up"),
        ({"size": [HEIGHT, WIDTH], "counts": "o" * 40}, "compressed form"),
        ({"size": [2, 2], "counts": [1, 3]}, "for 2 x 2 pixels"),
    ],
)
def test_a_bad_shape_damages_its_image_alone(segmentation, expected):
    write("d/x.json", with_first(segmentation=segmentation))
    source = opened(**MASKS)["train"]
    with pytest.raises(DamagedSample, match=rf"a\.png, object 1 in x\.json: .*{expected}"):
        first_mask(source)
    assert np.asarray(source.read(np.array([1]))["mask"][0]).sum() == 32


def test_a_mask_is_turned_with_its_photo():
    write("d/x.json")
    as_stored = first_mask(opened(**MASKS)["train"])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (WIDTH, HEIGHT)).save("d/a.png", exif=exif)
    assert (first_mask(opened(**MASKS)["train"]) == np.rot90(as_stored, -1)).all()
    Image.new("RGB", (HEIGHT, WIDTH)).save("d/a.png", exif=exif)
    assert (first_mask(opened(**MASKS)["train"]) == as_stored).all()
    Image.new("RGB", (HEIGHT, WIDTH)).save("d/a.png")
    with pytest.raises(DamagedSample, match=r"24 wide and 32 high, but x\.json says 32 and 24"):
        first_mask(opened(**MASKS)["train"])


def test_masks_need_a_segmentation():
    write("d/x.json", content(annotations=with_first(segmentation=[])["annotations"][:1]))
    refused("has a segmentation", "leave out dataset.task", **MASKS)


def test_a_run_on_masks_finds_its_classes_in_another_file():
    write("d/x.json", names=[f"{number}.png" for number in range(6)])
    settings = ["dataset.task=segmentation", "trainer.max_epochs=1", "split.val=2", *FULL_SIZE]
    run = feedline.train(["dataset.path=d", *settings])
    write("dogs/x.json", names=["a.png"])
    write("emus/x.json", content(categories=[{"id": 7, "name": "emu"}, CATEGORIES[1]]))
    trained = {"background": 0, "cat": 1, "dog": 2}
    assert first_mask(opened("dogs", trained_mask_values=trained, **MASKS)["train"]).max() == 2
    with pytest.raises(FeedlineError, match=r"emu\. It knows background, cat, dog"):
        feedline.load_run(run.folder).evaluate("emus/x.json")


def test_the_built_in_sample():
    with feedline.load(["dataset=coco", "dataset.limit=20"]) as data:
        assert data.spec.task == "detection"
        assert data.spec.classes == ("circle", "cross", "square", "triangle")
        assert all(split_sizes(data)[:2])
