"""Chooses what is worth a look: the first batch, the weakest classes, the worst mistakes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from feedline.data.fields.image.codec import ImageInput
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.tasks import pictures
from feedline.tasks.metrics import class_scores, pixel_scores

if TYPE_CHECKING:
    from feedline.training.evaluate import Evaluation

_MOST_CLASSES = 20
_MOST_TABLE_ROWS = 200
_MOST_IMAGES = 32
_MOST_POINTS = 2000


@dataclass
class Curve:
    """What a precision-recall curve is drawn from."""

    truth: np.ndarray
    chances: np.ndarray


Exhibits = Iterator[tuple[str, str | Image.Image | Curve]]


def labelled_batch(data: Data, batch: Batch) -> Image.Image | None:
    if not (images := _pixels(data, batch)):
        return None
    targets, blank = batch.targets[: len(images)].cpu(), [[]] * len(images)  # type: ignore[var-annotated]
    if data.spec.task == "segmentation":
        return pictures.labelled_grid(list(map(pictures.overlaid, images, targets.numpy())), blank)
    if data.spec.task == "keypoints":
        return pictures.labelled_grid(
            images, blank, [(targets.numpy() + 0.5) / images[0].shape[:0:-1]]
        )
    return pictures.labelled_grid(images, [[_label(data, target)] for target in targets])


def review(data: Data, found: "Evaluation") -> Exhibits:
    """What the best weights make of the validation set, each thing under its tag."""
    reviews = {
        "classification": _of_classes,
        "keypoints": _of_points,
        "multilabel": _of_labels,
        "regression": _of_numbers,
        "segmentation": _of_masks,
    }
    return reviews[str(data.spec.task)](data, found)


def _of_numbers(data: Data, found: "Evaluation") -> Exhibits:
    every = slice(None, None, len(found.ids) // _MOST_POINTS + 1)
    true, said = (
        one.reshape(len(one), -1)[every].T.numpy() for one in (found.targets, found.outputs)
    )
    for name, *pair in zip(data.spec.columns[:_MOST_CLASSES] or [""], true, said, strict=False):
        yield f"val/predicted_against_true/{name}".rstrip("/"), pictures.scatter(*pair)


def _of_classes(data: Data, found: "Evaluation") -> Exhibits:
    chances, targets, names = found.outputs.softmax(1), found.targets, data.classes
    confidence, predicted = chances.max(1)
    table, shown = _by_class(names, class_scores(found.outputs, targets), "f1")
    yield "val/classes", table
    titles = [names[label] for label in shown] + ["all others"] * (len(names) > len(shown))
    slot = torch.full((len(names),), len(shown))
    slot[shown] = torch.arange(len(shown))
    counts = torch.bincount(
        slot[targets] * len(titles) + slot[predicted], minlength=len(titles) ** 2
    )
    yield (
        "val/confusion_matrix",
        pictures.confusion_matrix(counts.reshape(len(titles), -1).numpy(), titles),
    )
    for label in shown:
        yield f"pr/{names[label]}", Curve((targets == label).numpy(), chances[:, label].numpy())
    worst, images, _ = _worst(data, found, confidence * (predicted != targets))
    if images:
        captions = [
            [f"is {names[targets[at]]}", f"{confidence[at]:.0%} {names[predicted[at]]}"]
            for at in worst
        ]
        yield "val/most_confidently_wrong", pictures.labelled_grid(images, captions)


def _of_labels(data: Data, found: "Evaluation") -> Exhibits:
    scores, targets = found.outputs, found.targets
    table, shown = _by_class(data.classes, class_scores(scores, targets), "f1")
    yield "val/classes", table
    for label in shown:
        curve = Curve(targets[:, label].numpy(), scores[:, label].sigmoid().numpy())
        yield f"pr/{data.classes[label]}", curve
    worst, images, _ = _worst(data, found, (scores * (1 - 2 * targets)).max(1).values)
    if images:
        captions = [
            [f"is {_label(data, targets[at])}", f"said {_label(data, scores[at] > 0)}"]
            for at in worst
        ]
        yield "val/most_confidently_wrong", pictures.labelled_grid(images, captions)


def _of_points(data: Data, found: "Evaluation") -> Exhibits:
    errors = (found.outputs - found.targets).norm(dim=2).mean(1)
    worst, images, sizes = _worst(data, found, errors)
    if images:
        sides = np.array(sizes)[:, None, ::-1]
        points = [(one[worst].numpy() + 0.5) / sides for one in (found.targets, found.outputs)]
        captions = [[f"red is {errors[at]:.1f} px off"] for at in worst]
        yield "val/worst_points", pictures.labelled_grid(images, captions, points)


def _of_masks(data: Data, found: "Evaluation") -> Exhibits:
    said, true = found.outputs, found.targets
    yield (
        "val/classes",
        _by_class(data.classes, pixel_scores(said, true, len(data.classes)), "iou")[0],
    )
    wrong = torch.tensor([((a != b) & (b >= 0)).sum() for a, b in zip(said, true, strict=True)])
    first = torch.arange(len(wrong), 0, -1)
    for tag, badness in (("val/overlays", first), ("val/worst_overlays", wrong)):
        chosen, images, _ = _worst(data, found, badness, _MOST_IMAGES // 2)
        pairs = [
            pictures.overlaid(image, masks[at].numpy())
            for at, image in zip(chosen, images, strict=False)
            for masks in (true, said)
        ]
        if pairs:
            yield tag, pictures.labelled_grid(pairs, [["true"], ["predicted"]] * len(images))


def _by_class(names: list[str], scores: dict[str, Tensor], key: str) -> tuple[str, list[int]]:
    """A table with the weakest class first, and the classes to show: of many, the weakest."""
    worst_first = scores[key].nan_to_num(2).argsort(stable=True).tolist()
    lines = [f"{'class':<30}" + "".join(f"{title:>11}" for title in scores)]
    for label in worst_first[:_MOST_TABLE_ROWS]:
        *rates, count = (float(column[label]) for column in scores.values())
        cells = [*(f"{rate:>11.3f}" for rate in rates), f"{count:>11.0f}"]
        lines.append(f"{names[label][:30]:<30}" + "".join(cells))
    return "\n".join(lines), sorted(worst_first[:_MOST_CLASSES])


def _worst(
    data: Data, found: "Evaluation", badness: Tensor, most: int = _MOST_IMAGES
) -> tuple[list[int], list[np.ndarray], list[Any]]:
    """The rows with the most `badness` above 0, their images, and their original sizes."""
    # A collate_fn may reorder a batch, and then an id does not name its image.
    if not data.supply.source.layout.images or data.config.loader.collate_fn:
        return [], [], []
    rows = [at for at in badness.argsort(descending=True)[:most].tolist() if badness[at] > 0]
    ids, image_of, size_of = found.ids[rows].tolist(), dict[int, Any](), dict[int, Any]()
    for batch in data.look_at(np.sort(np.array(ids, np.int64))):
        image_of.update(zip(batch.ids.tolist(), _pixels(data, batch), strict=False))
        if batch.sizes is not None:
            size_of.update(zip(batch.ids.tolist(), batch.sizes.tolist(), strict=True))
    return rows, [image_of[one] for one in ids if image_of], list(map(size_of.get, ids))


def _pixels(data: Data, batch: Batch) -> list[np.ndarray]:
    first = data.inputs[0] if data.inputs else None
    images = batch.inputs[0] if isinstance(batch.inputs, tuple) else batch.inputs
    is_plain = isinstance(images, Tensor) and images.ndim == 4
    if not isinstance(first, ImageInput) or not is_plain or images.shape[1] != first.spec.shape[0]:
        return []
    return list(first.pixels(images[:_MOST_IMAGES]).numpy())


def _label(data: Data, target: Tensor) -> str:
    if data.spec.task == "multilabel":
        return ",".join(name for name, has in zip(data.classes, target, strict=True) if has)
    if data.classes and not target.ndim and not target.is_floating_point():
        return data.classes[int(target)]
    return " ".join(f"{value:.4g}" for value in target.reshape(-1).tolist())
