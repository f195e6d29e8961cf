"""Object detection.

A model returns a dict in one of two forms, both in the pixels of the batch:

- `boxes`, `logits`, `centres` and perhaps `strides` for each cell of its maps. The task has their
  loss, and suppresses overlaps.
- `detections` and, if it takes the targets and was given them, its own `loss`.

Detections are images x boxes x 6: x_min, y_min, x_max, y_max, score and class, the best first.
The rows after an image's last box are 0.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.data.targets.boxes.target import BoxTarget
from feedline.errors import FeedlineError
from feedline.tasks.detection import fusion
from feedline.tasks.detection.loss import summed_loss
from feedline.tasks.detection.scored_task import ScoredBoxesTask
from feedline.tasks.detection.suppression import LEAST_SCORE, best_candidates, suppressed
from feedline.tasks.predictions import FoundBox, Marks

Boxes = dict[str, Tensor]
#: Suppression looks at this many candidates for each box of a usual image, within these limits.
_CANDIDATES_OF_A_BOX, _FEWEST_CANDIDATES, _MOST_CANDIDATES = 50, 500, 3000


class DetectionTask(ScoredBoxesTask):
    target_codec = BoxTarget
    default_model = "detector"
    takes_raw_outputs = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        _, height, width = self.spec.shape
        self._frame = self.on_each_device([width, height, width, height])
        self._boxes_of_an_image = max(sum(self.spec.counts) / self.spec.samples, 1)
        wanted = round(_CANDIDATES_OF_A_BOX * self._boxes_of_an_image)
        self._candidates = min(max(wanted, _FEWEST_CANDIDATES), _MOST_CANDIDATES)

    def check_outputs(self, model_outputs: Any) -> None:
        names = set(model_outputs) if isinstance(model_outputs, Mapping) else set()
        has_loss = bool("loss" in names or self.users_loss or self.model_loss)
        needed = {"detections"} if "detections" in names else {"boxes", "logits"}
        if not (needed <= names and (has_loss or "centres" in names)):
            given = f"a dict of {sorted(names)}" if names else f"a {type(model_outputs).__name__}"
            raise FeedlineError(
                f"The data has boxes, but the model returns {given}. Use model=detector, or "
                "follow torchvision's convention: model(images, targets) gives a dict of losses in "
                "training, and model(images) a dict of boxes, labels and scores for each image. "
                "Or return a dict of boxes, logits and centres for each cell. See "
                "docs/own-detectors.md."
            )
        if "detections" not in names and model_outputs["logits"].shape[-1] != self.spec.outputs:
            raise FeedlineError(
                f"The model's logits have the shape {list(model_outputs['logits'].shape)}. They "
                f"must be images x cells x {self.spec.outputs} classes, without a background."
            )

    def default_loss(self, outputs: Any, targets: Any) -> Tensor:
        if "loss" in outputs:
            return outputs["loss"]
        if "detections" in outputs:
            return outputs["detections"].new_tensor(torch.nan)
        # A constant divisor lets each box weigh the same, however the images are batched.
        return summed_loss(outputs, targets) / (self._boxes_of_an_image * len(targets))

    def decode(self, outputs: Any) -> Tensor:
        """Detections in the pixels of the batch."""
        if "detections" in outputs:
            return outputs["detections"].float()
        frame = self._frame[outputs["boxes"].device.type]
        boxes = outputs["boxes"].float().clamp(min=0).minimum(frame)
        probabilities = outputs["logits"].float().sigmoid()
        return suppressed(best_candidates(boxes, probabilities, self._candidates))

    def for_metrics(self, outputs: Any, targets: Any, sizes: Tensor | None) -> tuple[Any, Any]:
        """A dict for each image, as torchvision has them, in the original's pixels."""
        stretches = self._stretches(sizes)
        true = [
            boxes | {"boxes": boxes["boxes"].cpu() * stretch}
            for boxes, stretch in zip(targets, stretches, strict=True)
        ]
        return self._found(outputs, sizes), true

    def _found(self, outputs: Mapping[str, Tensor], sizes: Tensor | None) -> list[Boxes]:
        found = []
        for rows, stretch in zip(self.decode(outputs).cpu(), self._stretches(sizes), strict=True):
            rows = rows[rows[:, 4] > 0]
            labels = rows[:, 5].long()
            found.append({"boxes": rows[:, :4] * stretch, "scores": rows[:, 4], "labels": labels})
        return found

    def _stretches(self, sizes: Tensor | None) -> Tensor:
        """For each image, the factors from a box in the batch's pixels to the original's."""
        assert sizes is not None
        return sizes.flip(1).repeat(1, 2) / self._frame["cpu"]

    # Predictions.

    about_export = (
        "detections, batch x boxes x 6: x_min, y_min, x_max and y_max in the pixels of the input "
        "with 0 at its left and top edge, the score, and the class's place in `classes` from 0; "
        "overlaps are suppressed, the best box comes first, and the rows after an image's last "
        "box are 0; for the original's pixels, multiply x by its width / the input's width, and y "
        "by its height / the input's height"
    )
    export_rule = "boxes"

    @property
    def least_score(self) -> float:
        """From this score on, a box is written. Average precision counts the doubtful ones too."""
        asked = self.config.threshold
        return max(asked, LEAST_SCORE) if isinstance(asked, float) else LEAST_SCORE

    def prediction_columns(self) -> list[str]:
        return list(FoundBox._fields)

    def predictions(self, outputs: Any, sizes: Tensor | None) -> list[list[Any]]:
        """Each image has one cell, with the list of its boxes."""
        assert sizes is not None
        cells, by_image = [], self._found({"detections": self.exported(outputs)}, sizes)
        for found, edges in zip(by_image, sizes.flip(1).repeat(1, 2), strict=True):
            # Rounding puts a box that touches an edge just beyond it.
            inside = found["boxes"].clamp(min=0).minimum(edges)
            boxes = inside.where(inside.isclose(found["boxes"], atol=0.01), found["boxes"])
            names = [self.spec.classes[label] for label in found["labels"].tolist()]
            rows = zip(names, found["scores"].tolist(), boxes.tolist(), strict=True)
            cells.append([[FoundBox(name, score, *corners) for name, score, corners in rows]])
        return cells

    def table_rows(self, cells: list[Any]) -> list[FoundBox]:
        return cells[0]

    def marks(self, cells: list[Any]) -> Marks:
        return Marks(boxes=[box for box in cells[0] if box.score >= self.confident_score])

    def exported(self, outputs: Any) -> Tensor:
        return fusion.from_score(self.decode(outputs), self.least_score)

    def export_details(self) -> dict[str, Any]:
        return {
            "class_ids": list(self.spec.class_ids),
            "least_score": self.least_score,
            "confident_score": self.confident_score,
        }

    def export_difference(self, actual: Tensor, expected: Tensor) -> float:
        units = self._units(actual, side=1)
        return fusion.mismatch(actual / units, expected / units)

    def export_steps(self, outputs: Any) -> list[Tensor]:
        return [] if "detections" in outputs else [outputs["boxes"], outputs["logits"]]

    def answers(self, outputs: Any) -> Tensor:
        """Detections in a square of one size, since runs may differ in the size of their images."""
        detections = self.decode(outputs)
        return detections / self._units(detections, fusion.SIDE)

    def outputs_for(self, answers: Tensor) -> Any:
        return {"detections": answers * self._units(answers, fusion.SIDE)}

    def _units(self, detections: Tensor, side: int) -> Tensor:
        """The factors from detections in a square image to those in the batch's pixels."""
        _, height, width = self.spec.shape
        return detections.new_tensor([width / side, height / side] * 2 + [1, 1])

    def pooled(self, weighted: Iterable[tuple[float, Tensor]]) -> Tensor:
        return fusion.fused(weighted)

    def mirrored(self, answers: Tensor, data: Data) -> Tensor:
        left, top, right, *others = answers.unbind(2)
        return torch.stack([fusion.SIDE - right, top, fusion.SIDE - left, *others], dim=2)

    def answer_names(self) -> list[str]:
        return []  # A box shows by itself where the model has seen an object.
