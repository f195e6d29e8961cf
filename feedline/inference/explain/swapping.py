"""Measures columns by swapping them between samples. It needs nothing of a model but answers."""

from collections.abc import Callable

import torch
from torch import Tensor

from feedline.inference.explain.columns import Columns
from feedline.inference.explain.model import Model
from feedline.inference.explain.samples import Samples
from feedline.runtime.randomness import key
from feedline.runtime.terminal import Progress

SHUFFLES = 5
_BACKGROUNDS_TRIED = 256
#: Finding the columns that matter takes about this many swaps, and each column some at least.
_SCREENING_SWAPS, _FEWEST_SWAPS = 2**15, 16


def typical_rows(model: Model, columns: Columns, candidates: Samples, count: int) -> Samples:
    """Of many random draws, the one whose mean answers and values are nearest to those of all.

    A few rows drawn just once would shift the base value, and each column's zero, by chance.
    """
    if len(candidates) <= count:
        return candidates
    draws = _orders("background", _BACKGROUNDS_TRIED, len(candidates))[:, :count]
    weights = torch.zeros(len(draws), len(candidates)).scatter(1, draws, 1 / count)
    distances = torch.zeros(len(draws))
    # The indices of a text have no mean that says anything.
    inputs = zip(candidates.inputs[0], columns.paddings, strict=True)
    measurable = [values for values, padding in inputs if padding is None]
    for values in (model.answers(candidates), *measurable):
        values = values.reshape(len(candidates), -1).cpu().double()
        standardised = ((values - values.mean(0)) / values.std(0)).nan_to_num(0, 0, 0).float()
        distances += (weights @ standardised).square().mean(1)
    return candidates.take(draws[distances.argmin()])


class Shapley:
    """Shapley values by sampling.

    A walk turns a background row into the sample, a column at a time, and gives each column the
    change of the answer at its step. So the contributions add up exactly. Each row is walked in
    a random order and in its reverse, which splits what two columns do together evenly.
    """

    def __init__(self, model: Model, columns: Columns, background: Samples) -> None:
        self._model, self.columns, self._background = model, columns, background
        answers = model.answers(background)
        self.base = answers.mean(0)
        orders = _orders("walks", len(background), len(columns))
        #: For each walk: its background row, that row's answers, and its order of the columns.
        self._rows = torch.arange(len(background)).repeat(2)
        self._starts = answers[self._rows]
        self._orders = torch.cat([orders, orders.flip(1)])
        self._step_of_column = self._orders.argsort(1)

    def contributions(self, sample: Samples, answers: Tensor, places: Tensor) -> Tensor:
        """Columns x places, for one sample with these answers."""
        differs = self.columns.differ(sample, self._background)
        changes = differs[self._rows].gather(1, self._orders)
        changes_so_far = changes.cumsum(1)
        is_last = changes_so_far == changes_so_far[:, -1:]
        # For each walk, the answers after no change, after one, and so on. It ends at the sample's.
        after = answers[places].repeat(len(changes), len(self.columns) + 1, 1)
        after[:, 0] = self._starts[:, places]
        for part in (changes & ~is_last).nonzero().split(self._model.batch_size):
            walks, steps = part.T
            if len(walks):
                is_own = self._step_of_column[walks] <= steps[:, None]
                mixed = self.columns.mixed(sample, self._background.take(self._rows[walks]), is_own)
                after[walks, changes_so_far[walks, steps]] = self._model.answers(mixed)[:, places]
        each_walk = torch.arange(len(changes))[:, None]
        gains = after[each_walk, changes_so_far].diff(dim=1, prepend=after[:, :1])
        return gains[each_walk, self._step_of_column].mean(0)


def permutation_importance(
    model: Model, columns: Columns, samples: Samples, badness: Callable[[Tensor], float]
) -> Tensor:
    """Shuffles x columns: how much worse the score is with that column shuffled."""
    answers = model.answers(samples)
    unshuffled = badness(answers)
    losses = torch.zeros(SHUFFLES, len(columns), dtype=torch.float64)
    with Progress("Shuffling columns", losses.numel() * len(samples)) as bar:
        for shuffle, order in enumerate(_orders("shuffles", SHUFFLES, len(samples))):
            others = samples.take(order)
            for column, differs in enumerate(columns.differ(samples, others).T):
                if differs.any():
                    shuffled, rows = answers.clone(), differs.nonzero()[:, 0]
                    shuffled[rows] = _with_swapped(model, columns, column, samples, others, rows)
                    losses[shuffle, column] = badness(shuffled) - unshuffled
                bar.advance(len(samples))
    return losses


def sensitivities(model: Model, columns: Columns, samples: Samples, background: Samples) -> Tensor:
    """For each column, roughly: the mean change of an answer if it alone comes from another row."""
    most_swaps = max(_SCREENING_SWAPS // len(columns), _FEWEST_SWAPS)
    # Even a single sample meets every background row.
    count = max(len(samples), len(background))
    own = samples.take(_orders("screening", 1, count)[0] % len(samples))
    others = background.take(torch.arange(count) % len(background))
    answers = model.answers(own)
    places = model.places(answers)
    # Several targets may have different units, so each counts by its own spread.
    units = torch.cat([answers, model.answers(background)]).std(0).clamp(min=1e-12)
    if places.shape[1] == 1:
        units = torch.ones_like(units)
    sizes = torch.zeros(len(columns), dtype=torch.float64)
    with Progress("Finding the columns that matter", len(columns) * most_swaps) as bar:
        for column, differs in enumerate(columns.differ(own, others).T):
            # Only pairs that differ are tried, so that a column of mostly zeros is not missed.
            rows = differs.nonzero()[:most_swaps, 0]
            if len(rows):
                changes = _with_swapped(model, columns, column, own, others, rows) - answers[rows]
                size = (changes / units).gather(1, places[rows]).abs().mean()
                sizes[column] = size * differs.double().mean()
            bar.advance(most_swaps)
    return sizes


def _with_swapped(
    model: Model, columns: Columns, column: int, own: Samples, others: Samples, rows: Tensor
) -> Tensor:
    """The answers for these rows, with one column from the same rows of `others`."""
    is_own = (torch.arange(len(columns)) != column)[None]
    return model.answers(columns.mixed(own.take(rows), others.take(rows), is_own))


def _orders(purpose: str, count: int, length: int) -> Tensor:
    generator = torch.Generator().manual_seed(key("explain", purpose))
    return torch.stack([torch.randperm(length, generator=generator) for _ in range(count)])
