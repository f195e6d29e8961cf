"""Made-up images with boxes, written in each format."""

import json
from pathlib import Path

import numpy as np
from box_helpers import CLASSES, scene
from helpers import write_file
from PIL import Image

import feedline

HEIGHT, WIDTH = 24, 40


def boxes_of(number):
    """Each is a name and four corners."""
    target = scene(number, (HEIGHT, WIDTH))[1]
    pairs = zip(target["labels"], target["boxes"].astype(int).tolist(), strict=True)
    return [(CLASSES[label], *corners) for label, corners in pairs]


def write_image(path, number=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene(number, (HEIGHT, WIDTH))[0]).save(path)


def voc_object(name, left, top, right, bottom, more=""):
    return (
        f"<object>{more}<name>{name}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
    )


def voc_text(boxes, size=(HEIGHT, WIDTH), file_name="stale.jpg"):
    return (
        f"<annotation><filename>{file_name}</filename><path>C:\\other\\x.jpg</path>\n"
        f"<size><width>{size[1]}</width><height>{size[0]}</height></size>\n"
        f"{''.join(voc_object(*box) for box in boxes)}</annotation>"
    )


def yolo_text(boxes, names=CLASSES):
    return "".join(
        f"{names.index(name)} {(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT} "
        f"{(right - left) / WIDTH} {(bottom - top) / HEIGHT}\n"
        for name, left, top, right, bottom in boxes
    )


def write_scenes(images, labels, numbers, names=CLASSES):
    """Both are patterns for the number. The extension of `labels` says the format."""
    for number in numbers:
        write_image(images.format(number), number)
        boxes = boxes_of(number)
        text = voc_text(boxes) if labels.endswith(".xml") else yolo_text(boxes, names)
        write_file(labels.format(number), text)


def write_voc(root, count):
    write_scenes(f"{root}/JPEGImages/{{:02}}.png", f"{root}/Annotations/{{:02}}.xml", range(count))
    return ["dataset=voc", f"dataset.path={root}"]


def write_yolo(root, count):
    """Its classes have other numbers than in the other formats, and one has no box."""
    names = ("red", "unused", "green")
    write_scenes(f"{root}/images/{{:02}}.png", f"{root}/labels/{{:02}}.txt", range(count), names)
    write_file(f"{root}/data.yaml", f"names: [{', '.join(names)}]")
    return ["dataset=yolo", f"dataset.path={root}"]


def write_coco(root, count):
    """Its ids have gaps, its images are listed backwards, and its first category is a parent."""
    id_of = {"things": 0, "red": 3, "green": 17}
    images, annotations = [], []
    for number in reversed(range(count)):
        write_image(f"{root}/images/{number:02}.png", number)
        size = {"height": HEIGHT, "width": WIDTH}
        images.append({"id": 2 * number, "file_name": f"{number:02}.png", **size})
        for name, left, top, right, bottom in boxes_of(number):
            box = {"bbox": [left, top, right - left, bottom - top], "category_id": id_of[name]}
            annotations.append({"id": len(annotations), "image_id": 2 * number, **box})
    categories = [{"id": number, "name": name} for name, number in id_of.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write_file(f"{root}/annotations/instances_default.json", json.dumps(content))
    return ["dataset=coco", f"dataset.path={root}"]


#: Each writes the first `count` scenes, as 00.png and so on, and gives the overrides for them.
WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo}


def loaded_boxes(overrides, **objects):
    """For each part, each image's boxes as `boxes_of` has them. And the notes."""
    plain = ["split.val=0", "loader.shuffle=false", "augment=none", "loader.cache=off"]
    size = [f"dataset.image_size=[{HEIGHT},{WIDTH}]", "loader.num_workers=0"]
    with feedline.load([*plain, *size, *overrides], **objects) as data:
        parts = {
            part: [
                [
                    (data.spec.classes[label], *corners)
                    for label, corners in zip(
                        target["labels"].tolist(),
                        np.round(target["boxes"].tolist(), 2).tolist(),
                        strict=True,
                    )
                ]
                for batch in loader.batches(epoch=0)
                for target in batch.targets
            ]
            for part, loader in (("train", data.train), ("val", data.val), ("test", data.test))
            if loader is not None and len(loader)
        }
        return parts, "\n".join([*data.access.scan.source.facts.notes, *data.splits.notes])
