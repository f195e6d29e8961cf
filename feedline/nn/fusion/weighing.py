"""Gives each part of a fused model its prior, from some training samples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.spec import DataSpec
from feedline.nn.fusion.evidence import Evidence, weigh
from feedline.nn.fusion.head import FusionHead
from feedline.nn.fusion.term_features import Part, Values
from feedline.nn.fusion.tfidf import Bag

#: A term with a smaller share of the targets' variance is left out.
_LEAST_SHARE = 0.002
#: What all training samples may show of an input, though the few that are weighed do not.
_HIDDEN_SHARE = 0.02
#: A table with at least this share has its network count in full.
_SHARE_OF_AN_OPEN_GATE = 0.1
#: In log-odds.
_CLEAR_LEAD = 3


@torch.no_grad()
def weigh_parts(
    head: FusionHead, batches: Iterable[tuple[Values, Tensor]], coverage: float
) -> dict[Part, bool]:
    """`batches` have the inputs, and the outputs that would be right. Says which parts are kept.

    `coverage` is the share of the training samples that the batches stand for.
    """
    features, summaries, targets = _gathered(head, batches)
    head.features.adapt_to(summaries)
    features |= head.features.crossed(summaries)
    grams = {part: head.term(part).measure(values).cpu() for part, values in features.items()}
    table = next((spec for spec in head.network_inputs if spec.has_columns), None)
    stand_ins = _stand_ins_for_network(table.field, summaries[table.field].cpu()) if table else {}
    optional = [[part for part in grams if part.role == role] for role in ("compared", "crossed")]
    evidence = weigh(grams | stand_ins, optional, targets)

    hidden = _HIDDEN_SHARE * (1 - coverage)
    shares = {part: evidence.shares.get(part, 0.0) for part in features}
    for part, share in shares.items():
        share = max(share, hidden) if part.role == "single" else share
        shares[part] = share if share >= _LEAST_SHARE and evidence.units.get(part) else 0.0
    _set_priors(head, shares, evidence)
    if table:
        share = max(sum(evidence.shares[part] for part in stand_ins), hidden, _LEAST_SHARE)
        gate = head.gates[head.network_inputs.index(table)]
        gate.get_buffer("opening").fill_(min(share / _SHARE_OF_AN_OPEN_GATE, 1))
    head.bias.copy_(_base_rate(head.spec, targets.mean(0)))
    _start_near_the_optimum(
        head, {part: features[part] for part in features if shares[part]}, evidence, coverage
    )
    head.is_weighed.fill_(True)
    head.skip_unused_terms()
    networks = {Part((spec.field,), "network"): True for spec in head.network_inputs}
    return {part: bool(head.term(part).pace) for part in shares} | networks


def _gathered(
    head: FusionHead, batches: Iterable[tuple[Values, Tensor]]
) -> tuple[dict[Part, Any], dict[str, Any], Tensor]:
    """Only features are kept of a batch, since images are large."""
    features, summaries, targets = [], [], []
    for values, right_outputs in batches:
        single = head.features.single(values)
        features.append(single | head.features.compared(single))
        summaries.append(head.features.summaries(values))
        targets.append(right_outputs.float().cpu())
    return _joined(features), _joined(summaries), torch.cat(targets)


def _joined(batches: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    return {key: _concatenated([batch[key] for batch in batches]) for key in batches[0]}


def _concatenated(pieces: list[Any]) -> Bag | Tensor:
    if isinstance(pieces[0], Bag):
        return Bag(*(_padded_to_longest(tensors) for tensors in zip(*pieces, strict=True)))
    return torch.cat(pieces)


def _padded_to_longest(pieces: Sequence[Tensor]) -> Tensor:
    longest = max(piece.shape[1] for piece in pieces)
    return torch.cat([functional.pad(piece, (0, longest - piece.shape[1])) for piece in pieces])


def _stand_ins_for_network(field: str, columns: Tensor) -> dict[Part, Tensor]:
    """Two kernels explain about what a table's network will, so that no term gets credit for it."""
    centred = columns - columns.mean(0)
    linear = centred @ centred.T / centred.square().sum(1).mean().clamp(min=1e-12)
    squared_distances = linear.diagonal()[:, None] + linear.diagonal() - 2 * linear
    return {Part((field,), "linear"): linear, Part((field,), "smooth"): (-squared_distances).exp()}


def _set_priors(head: FusionHead, shares: Mapping[Part, float], evidence: Evidence[Part]) -> None:
    """The evidence is about squared errors. This carries it over to the task's loss."""
    spec, error = head.spec, float(evidence.errors.mean())
    # A probability changes with its score at the rate p * (1 - p), which is its squared error.
    if spec.has_one_class:
        slope, weight_in_loss = error * math.sqrt(spec.outputs / (spec.outputs - 1)), 1.0
    elif spec.classes:
        slope, weight_in_loss = error, 1 / spec.outputs
    else:
        slope, weight_in_loss = 1.0, 2 * error / spec.outputs
    for part, share in shares.items():
        deviation = (share * evidence.units.get(part, 0.0)) ** 0.5 / slope
        head.term(part).set_prior(deviation, weight_in_loss / spec.samples)


def _start_near_the_optimum(
    head: FusionHead, features: Mapping[Part, Any], evidence: Evidence[Part], coverage: float
) -> None:
    """That of the squared error on these samples, so that even a few steps give a good model."""
    spec = head.spec
    # A class that is certain gets a score that puts it well ahead of all the others together.
    to_scores = math.log(spec.outputs) + _CLEAR_LEAD if spec.classes else 1.0
    # Where they are few of many, their own rare n-grams would stay overrated through all training.
    coefficients = coverage * to_scores * evidence.coefficients.to(head.bias.device)
    for part, values in features.items():
        term, variance = head.term(part), evidence.shares[part] * evidence.units[part]
        term.start_from(values, variance * coefficients)
        head.bias.sub_(term(values).mean(0))


def _base_rate(spec: DataSpec, mean: Tensor) -> Tensor:
    if not spec.classes:
        return mean
    if spec.has_one_class:
        log_counts = torch.tensor(spec.counts).clamp(min=0.5).log()
        return log_counts - log_counts.mean()
    return mean.logit(eps=0.5 / max(spec.samples, 2))
