"""How much each input adds to a fused model: its validation scores without that input."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from feedline.nn.fusion.model import Fusion
from feedline.nn.fusion.term_features import Part
from feedline.runtime.distributed.ranks import Ranks
from feedline.tasks.scoring.evaluator import Evaluation


def scores_without_each_input(
    model: nn.Module, evaluate: Callable[[], Evaluation], ranks: Ranks
) -> dict[str, dict[str, float]]:
    """Each part that depends on the input gives its mean instead. Nothing is trained again."""
    if not isinstance(model, Fusion):
        return {}
    fields = dict.fromkeys(spec.field for spec in model.head.spec.inputs)
    if len(fields) == 1:
        return {}
    means = _means(model, evaluate, ranks)
    scores = {}
    for field in fields:
        with model.head.replacing(partial(_without, field, means)):
            scores[field] = evaluate().scores
    return scores


def _without(field: str, means: dict[Part, Tensor], part: Part, outputs: Tensor) -> Tensor:
    return means[part].to(outputs.device) if field in part.fields else outputs


def _means(model: Fusion, evaluate: Callable[[], Evaluation], ranks: Ranks) -> dict[Part, Tensor]:
    sums: dict[Part, Tensor] = {}
    counts: dict[Part, int] = defaultdict(int)

    def record(part: Part, outputs: Tensor) -> Tensor:
        sums[part] = sums.get(part, 0) + outputs.sum(0).cpu()
        counts[part] += len(outputs)
        return outputs

    with model.head.replacing(record):
        evaluate()
    of_ranks = ranks.gather({part: (sums[part], counts[part]) for part in sums})
    return {
        part: torch.stack([of_rank[part][0] for of_rank in of_ranks]).sum(0)
        / sum(of_rank[part][1] for of_rank in of_ranks)
        for part in sums
    }
