"""Object detection.

A model returns a dict in one of two forms, both in the pixels of the batch:

- `boxes`, `logits`, `centres` and perhaps `strides` for each cell of its maps. The task has their
  loss, and suppresses overlaps.
- `detections` and, if it takes the targets and was given them, its own `loss`.

Detections are images x boxes x 6: x_min, y_min, x_max, y_max, score and class, the best first.
The rows after an image's last box are 0.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from feedline.data.targets.boxes.target import BoxTarget
from feedline.errors import FeedlineError
from feedline.tasks.detection.loss import summed_loss
from feedline.tasks.detection.scored_task import ScoredBoxesTask
from feedline.tasks.detection.suppression import best_candidates, suppressed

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

    def prediction_columns(self) -> list[str]:
        return ["prediction", "score", "x_min", "y_min", "x_max", "y_max"]

    def predictions(self, outputs: Any, sizes: Tensor | None) -> list[list[Any]]:
        return [[boxes] for boxes in self._found(outputs, sizes)]

    def answer_names(self) -> list[str]:
        return []
