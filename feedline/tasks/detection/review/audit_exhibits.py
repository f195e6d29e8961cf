"""The findings of `BoxAudit` in words, tables, charts and pictures."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from feedline.data.loading.data import Data
from feedline.data.targets.boxes.annotation import CORNERS, IS_CROWD, LABEL
from feedline.data.targets.boxes.target import BOXES, BoxTarget
from feedline.errors import counted
from feedline.tasks.detection.review import pictures
from feedline.tasks.detection.review.faults import FAULTS, faulty_boxes
from feedline.tasks.detection.review.sizes import SIZE_LIMITS
from feedline.tasks.review import Chart, Charts, Exhibit, Sample, Samples, Series, Table
from feedline.tasks.review.audit import CLASSES, EXAMPLES
from feedline.tasks.review.classes import counts_text
from feedline.tasks.review.pictures import DrawnBox, class_color, with_boxes
from feedline.tasks.review.samples import FoundSample, name_of, samples_at

Findings = Mapping[str, Any]
_EXAMPLES_SHOWN, _BAD_IMAGES_SHOWN = 12, 6
_MOST_FILES, _MOST_IN_LEGEND, _MOST_BARS = 200, 30, 40
#: A frame of this share of the image leads the eye to a tiny box.
_FRAME = 0.02


def about_counts(findings: Findings) -> str:
    spread, crowds = findings["per_image"], findings["crowds"]
    of_crowds = f" ({crowds:,} crowd or difficult)" if crowds else ""
    return (
        f"{findings['count']:,}{of_crowds} in {counted(findings['images'], 'image')}: "
        f"{spread['least']:,} to {spread['most']:,} in each, with a median of "
        f"{spread['median']:,}; {counted(findings['without_boxes']['images'], 'image')} without any"
    )


def about_sizes(findings: Findings) -> str:
    spread, (height, width) = findings["sizes"], findings["training_size"]
    if not findings["count"]:
        return "no sizes"
    return (
        f"at the training size of {height} x {width}, nine in ten are {spread['p5']:.0f} to "
        f"{spread['p95']:.0f} pixels across, with a median of {spread['median']:.0f}"
    )


def exhibits(findings: Findings, data: Data) -> Iterator[tuple[str, Exhibit]]:
    if bad_images := _bad_images(findings):
        yield "bad_boxes", _table_of_bad_images(findings, bad_images, data)
        yield "bad_images", _gallery_of_bad_images(findings, bad_images, data)
    yield CLASSES, _table_of_classes(findings)
    if findings["count"]:
        charts = [_chart_of_sizes(findings), _chart_of_counts(findings)]
        yield "boxes", Charts("Boxes", charts, f"There are {about_counts(findings)}.")
    if files := findings["without_boxes"]["files"]:
        title = f"Images without boxes: {findings['without_boxes']['images']:,}"
        note = "They train as background, and whatever is found in them counts as false."
        rows = [[name_of(data, file["id"])] for file in files[:_MOST_FILES]]
        yield "without_boxes", Table(title, ["image"], rows, note)
    yield EXAMPLES, _examples(data)


def _bad_images(findings: Findings) -> dict[int, dict[str, int]]:
    """By position, how many boxes have each fault. The faults take turns, each with its worst."""
    images: dict[int, dict[str, int]] = {}
    for files in zip_longest(*(about["files"] for about in findings["bad"].values())):
        for fault, file in zip(findings["bad"], files, strict=True):
            if file:
                images.setdefault(file["id"], {})[fault] = file["boxes"]
    return images


def _table_of_bad_images(
    findings: Findings, images: Mapping[int, Mapping[str, int]], data: Data
) -> Table:
    counts = {fault: about["boxes"] for fault, about in findings["bad"].items() if about["boxes"]}
    rows: list[list[str | float | None]] = [
        [name_of(data, position), *map(images[position].get, counts)]
        for position in list(images)[:_MOST_FILES]
    ]
    note = " ".join(f"{count:,} {fault}: {FAULTS[fault]}." for fault, count in counts.items())
    if len(images) > _MOST_FILES:
        note += " The JSON report lists more."
    return Table("Bad boxes", ["image", *counts], rows, note)


def _gallery_of_bad_images(
    findings: Findings, images: Mapping[int, Mapping[str, int]], data: Data
) -> Samples:
    frame, samples = findings["training_size"][::-1] * 2, []
    shown = list(images)[:_BAD_IMAGES_SHOWN]
    for sample, shares, labels, is_crowd in _with_their_boxes(data, shown):
        marked = []
        for fault, flags in faulty_boxes(shares * frame, labels, is_crowd).items():
            margin = np.array([-1, -1, 1, 1]) * (_FRAME if fault == "tiny" else 0)
            marked += [
                DrawnBox(corners + margin, pictures.FALSE, fault) for corners in shares[flags]
            ]
        plain = [DrawnBox(corners, pictures.FOUND, is_thin=True) for corners in shares]
        picture = with_boxes(pictures.in_own_proportions(sample), marked + plain)
        faults = ", ".join(f"{n:,} {fault}" for fault, n in images[shown[sample.row]].items())
        samples.append(Sample(sample.name, {"Bad": faults}, {"": picture}))
    note = "The boxes are as training gets them: clipped at the edge, and without the dropped ones."
    legend = {"box": pictures.FOUND, "bad box": pictures.FALSE}
    return Samples("Images with bad boxes", samples, note, legend, has_fine_detail=True)


def _table_of_classes(findings: Findings) -> Table:
    classes = findings["classes"]
    rows = [
        [about["name"], *about["boxes"].values(), about["images"], round(about["median_size"] or 0)]
        for about in classes
    ]
    header = ["class", *classes[0]["boxes"], "images", "size"]
    note = "The boxes in each split, the images that have one, and their median size in training."
    return Table(f"Classes: {len(classes):,}", header, rows, note)


def _chart_of_sizes(findings: Findings) -> Chart:
    counts = np.array(list(findings["sizes"]["histogram"].values()))
    filled = np.flatnonzero(counts)
    places = np.arange(filled[0], filled[-1] + 1)
    # The numbers stand between the bars.
    titles = {place + 0.5: f"{limit:,}" for place, limit in enumerate(SIZE_LIMITS.tolist())}
    titles = {at: title for at, title in titles.items() if places[0] - 1 < at < places[-1] + 1}
    about = about_sizes(findings)
    return Chart(
        "Sizes",
        [Series("", places, counts[places], "bars")],
        "side of a square with the box's area, in pixels",
        "boxes",
        f"{about[0].upper()}{about[1:]}.",
        x_labels=titles,
    )


def _chart_of_counts(findings: Findings) -> Chart:
    histogram = findings["per_image"]["histogram"]
    boxes = np.array(list(map(int, histogram)))
    step = int(boxes.max()) // _MOST_BARS + 1
    images = np.bincount(boxes // step, list(histogram.values()))
    series = [Series("", np.arange(len(images)) * step, images, "bars")]
    note = f"Each bar spans {step} counts." if step > 1 else ""
    return Chart("Boxes in an image", series, "boxes", "images", note)


def _examples(data: Data) -> Samples:
    positions = data.splits.positions["train"]
    count = min(len(positions), _EXAMPLES_SHOWN)
    shown = positions[np.linspace(0, len(positions) - 1, count, dtype=int)].tolist()
    names, samples, seen = data.classes, [], set()
    for sample, shares, labels, is_crowd in _with_their_boxes(data, shown):
        boxes = pictures.labelled_boxes(shares, labels, is_crowd, names)
        facts = {"Boxes": counts_text(np.bincount(labels).tolist(), names) or "none"}
        picture = with_boxes(pictures.in_own_proportions(sample), boxes)
        samples.append(Sample(sample.name, facts, {"": picture}))
        seen.update(labels.tolist())
    legend = {names[label]: class_color(label) for label in sorted(seen)[:_MOST_IN_LEGEND]}
    note = "Training images with their labels. Each box should fit its object."
    return Samples("Examples", samples, note, legend, has_fine_detail=True)


def _with_their_boxes(
    data: Data, positions: Sequence[int]
) -> Iterator[tuple[FoundSample, np.ndarray, np.ndarray, np.ndarray]]:
    """Each with its corners as shares, its classes, and its crowd flags."""
    assert isinstance(data.target, BoxTarget)
    # A collate_fn may reorder a batch, and then an id does not name its sample.
    if data.config.loader.collate_fn or not positions:
        return
    boxes_at: dict[int, np.ndarray] = {}
    for rows in data.access.rows(np.sort(positions), len(positions)):
        boxes_at |= dict(zip(rows.ids.tolist(), rows.columns[BOXES], strict=True))
    for sample in samples_at(data, np.array(positions)):
        boxes = boxes_at[positions[sample.row]]
        labels = [data.target.class_of_label[label] for label in boxes[:, LABEL].tolist()]
        if sample.picture:
            yield sample, boxes[:, CORNERS], np.array(labels, int), boxes[:, IS_CROWD] > 0
