"""Metrics, each over the whole validation set: `metric(outputs, targets)`.

In classification, `scores` are N x classes logits. `targets` are N class indices or, for a
multilabel task, N x classes zeros and ones.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, cast

import torch
from torch import Tensor

#: A user's metric may return anything that converts to a float.
Metric = Callable[[Tensor, Tensor], Any]
#: Converts (outputs, targets, whether the metric wants probabilities) to scikit-learn's form.
ScikitLearnConverter = Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]]

# Masks are counted a few at a time, because counting makes int64 copies of them.
_MASKS_AT_ONCE = 64


def accuracy(scores: Tensor, targets: Tensor) -> Tensor:
    """The share of correct samples. A multilabel sample is correct if all its labels are."""
    if _is_multilabel(targets):
        is_correct = ((scores > 0) == targets).all(1)
    else:
        is_correct = scores.argmax(1) == targets
    return is_correct.double().mean()


def class_scores(scores: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """For each class: precision, recall, F1 and its number of samples. NaN where undefined."""
    if _is_multilabel(targets):
        is_predicted = scores > 0
        true_positives = (is_predicted * targets).double().sum(0)
        predicted_counts = is_predicted.double().sum(0)
        target_counts = targets.double().sum(0)
    else:
        counts = _class_counts(scores.argmax(1), targets, class_count=scores.shape[1])
        true_positives, predicted_counts, target_counts = counts
    return {
        "precision": true_positives / predicted_counts,
        "recall": true_positives / target_counts,
        "f1": 2 * true_positives / (predicted_counts + target_counts),
        "samples": target_counts,
    }


def f1(scores: Tensor, targets: Tensor) -> Tensor:
    """The macro F1: the mean over the classes that occur or are predicted."""
    return class_scores(scores, targets)["f1"].nanmean()


def balanced_accuracy(scores: Tensor, targets: Tensor) -> Tensor:
    """The mean recall of the classes that occur."""
    return class_scores(scores, targets)["recall"].nanmean()


def auc(scores: Tensor, targets: Tensor) -> Tensor:
    """The area under the ROC curve: each class against the rest, and then the mean."""
    class_count = scores.shape[1]
    if _is_multilabel(targets):
        areas = [
            _binary_auc(scores[:, label], targets[:, label] > 0) for label in range(class_count)
        ]
    else:
        log_probabilities = scores.double().log_softmax(1)
        # With two classes, both curves have the same area, so only the positive class is scored.
        labels = [1] if class_count == 2 else range(class_count)
        areas = [_binary_auc(log_probabilities[:, label], targets == label) for label in labels]
    return torch.stack(areas).nanmean()


def rmse(predictions: Tensor, targets: Tensor) -> Tensor:
    """The root mean squared error of each target column, and then the mean."""
    return _mean_squared_errors(predictions, targets).sqrt().mean()


def mae(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions.double() - targets).abs().mean()


def r2(predictions: Tensor, targets: Tensor) -> Tensor:
    """The coefficient of determination of each target column, and then the mean."""
    variances = targets.double().var(0, correction=0)
    return (1 - _mean_squared_errors(predictions, targets) / variances).mean()


def distance(points: Tensor, targets: Tensor) -> Tensor:
    """The mean Euclidean distance between the predicted keypoints and the true ones."""
    return (points.double() - targets).norm(dim=-1).mean()


def pixel_scores(predicted: Tensor, targets: Tensor, classes: int = 0) -> dict[str, Tensor]:
    """For each class: intersection over union, recall and its number of pixels.

    Pixels with a negative target are ignored. `classes` is how many classes there are; by
    default, the highest index in the masks decides.
    """
    class_count = classes or int(max(predicted.max(), targets.max())) + 1
    chunk_counts = []
    chunks = zip(predicted.split(_MASKS_AT_ONCE), targets.split(_MASKS_AT_ONCE), strict=True)
    for predicted_masks, target_masks in chunks:
        is_labelled = target_masks >= 0
        predicted_pixels = predicted_masks[is_labelled].long()
        target_pixels = target_masks[is_labelled].long()
        chunk_counts.append(_class_counts(predicted_pixels, target_pixels, class_count))
    intersections, predicted_counts, target_counts = torch.stack(chunk_counts).sum(0)
    unions = predicted_counts + target_counts - intersections
    return {
        "iou": intersections / unions,
        "recall": intersections / target_counts,
        "pixels": target_counts,
    }


def miou(predicted: Tensor, targets: Tensor) -> Tensor:
    """The mean intersection over union of the classes that occur or are predicted."""
    return pixel_scores(predicted, targets)["iou"].nanmean()


def pixel_accuracy(predicted: Tensor, targets: Tensor) -> Tensor:
    correct_pixels = (predicted == targets).count_nonzero()
    labelled_pixels = (targets >= 0).count_nonzero()
    return correct_pixels.double() / labelled_pixels


def _is_multilabel(targets: Tensor) -> bool:
    return targets.ndim > 1


def _class_counts(predicted: Tensor, targets: Tensor, class_count: int) -> Tensor:
    """Three rows with a column for each class: its true positives, predictions and targets."""
    true_positives = torch.bincount(targets[predicted == targets], minlength=class_count)
    predicted_counts = torch.bincount(predicted, minlength=class_count)
    target_counts = torch.bincount(targets, minlength=class_count)
    return torch.stack([true_positives, predicted_counts, target_counts]).double()


def _binary_auc(scores: Tensor, is_positive: Tensor) -> Tensor:
    """The AUC of one class, by the Mann-Whitney U statistic. NaN without both kinds of sample."""
    _, tie_of_sample, tie_sizes = scores.unique(return_inverse=True, return_counts=True)
    # Samples with equal scores all get the mean of their ranks.
    tie_ranks = tie_sizes.cumsum(0).double() - (tie_sizes - 1) / 2
    ranks = tie_ranks[tie_of_sample]
    positives = is_positive.sum().double()
    negatives = len(is_positive) - positives
    u_statistic = ranks[is_positive].sum() - positives * (positives + 1) / 2
    return u_statistic / (positives * negatives)


def _mean_squared_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions.double() - targets).square().mean(0)


class _StatefulMetric(Protocol):
    """A metric object in the style of torchmetrics."""

    def reset(self) -> object: ...

    def update(self, outputs: Tensor, targets: Tensor, /) -> object: ...

    def compute(self) -> object: ...


def adapt_metric(function: Callable[..., Any], for_scikit_learn: ScikitLearnConverter) -> Metric:
    """Wrap a user's metric, so that it is called as its library expects.

    torchmetrics objects are recognised by their methods, and scikit-learn's functions by the
    names of their parameters. Anything else is called as `function(outputs, targets)`.
    """
    if hasattr(function, "compute") and hasattr(function, "reset"):
        return partial(_compute_afresh, cast(_StatefulMetric, function))
    parameter_names = _parameter_names(function)
    # Most of scikit-learn's metrics start with y_true. Cohen's kappa starts with y1.
    if not parameter_names or parameter_names[0] not in ("y_true", "y1"):
        return function
    outputs_name = parameter_names[1] if len(parameter_names) > 1 else ""
    wants_probabilities = "score" in outputs_name or "prob" in outputs_name

    def as_scikit_learn(outputs: Tensor, targets: Tensor) -> Any:
        outputs, targets = for_scikit_learn(outputs, targets, wants_probabilities)
        return function(targets.numpy(), outputs.numpy())

    return as_scikit_learn


def _parameter_names(function: Callable[..., object]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []  # Compiled code may have no signature.


def _compute_afresh(metric: _StatefulMetric, outputs: Tensor, targets: Tensor) -> object:
    metric.reset()
    metric.update(outputs, targets)
    return metric.compute()
