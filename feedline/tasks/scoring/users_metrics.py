"""Calls a user's metric as its library expects."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol, cast

from torch import Tensor

from feedline.tasks.scoring.metrics import Weights

#: Given outputs, targets and weights. A user's may return anything that converts to a float.
Metric = Callable[[Tensor, Tensor, Weights], Any]
#: Converts (outputs, targets, whether the metric wants probabilities) to scikit-learn's form.
ScikitLearnConverter = Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor]]


class _StatefulMetric(Protocol):
    """A metric object in the style of torchmetrics."""

    def reset(self) -> object: ...

    def update(self, outputs: Tensor, targets: Tensor, /) -> object: ...

    def compute(self) -> object: ...


def adapt_metric(function: Callable[..., Any], for_scikit_learn: ScikitLearnConverter) -> Metric:
    """torchmetrics objects are known by their methods, and scikit-learn's by their parameters.

    Anything else is called as `function(outputs, targets)`. Only one that has a parameter
    `sample_weight` gets the weights.
    """
    if hasattr(function, "compute") and hasattr(function, "reset"):
        stateful = cast(_StatefulMetric, function)
        return lambda outputs, targets, _: _compute_afresh(stateful, outputs, targets)
    parameter_names = _parameter_names(function)
    takes_weights = "sample_weight" in parameter_names

    def as_it_is(outputs: Tensor, targets: Tensor, weights: Weights) -> Any:
        keywords = {"sample_weight": weights} if takes_weights and weights is not None else {}
        return function(outputs, targets, **keywords)

    # Most of scikit-learn's metrics start with y_true. Cohen's kappa starts with y1.
    if not parameter_names or parameter_names[0] not in ("y_true", "y1"):
        return as_it_is
    outputs_name = parameter_names[1] if len(parameter_names) > 1 else ""
    wants_probabilities = "score" in outputs_name or "prob" in outputs_name

    def as_scikit_learn(outputs: Tensor, targets: Tensor, weights: Weights) -> Any:
        outputs, targets = for_scikit_learn(outputs, targets, wants_probabilities)
        is_weighted = takes_weights and weights is not None
        keywords = {"sample_weight": cast(Tensor, weights).numpy()} if is_weighted else {}
        return function(targets.numpy(), outputs.numpy(), **keywords)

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
