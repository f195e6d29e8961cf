"""One explanation from start to end: the data, the background, the columns, each sample."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import chain
from typing import NamedTuple

import numpy as np

from feedline.data.fields.text.field import text_fields
from feedline.data.loading.context import Purpose
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.sampling.order import ceil_div
from feedline.errors import FeedlineError, counted, first_line
from feedline.inference.explain.columns import Columns
from feedline.inference.explain.each_sample import SampleExplainer
from feedline.inference.explain.findings import Findings
from feedline.inference.explain.model import Model, answer_names
from feedline.inference.explain.opening import OwnDataError, own_data, run_paths
from feedline.inference.explain.output.folder import OutputFolder
from feedline.inference.explain.request import Effort, Request
from feedline.inference.explain.samples import Samples, drawn, explained_inputs, one_batch
from feedline.inference.explain.swapping import (
    Shapley,
    permutation_importance,
    sensitivities,
    typical_rows,
)
from feedline.inference.explain.words import WordExplainer
from feedline.inference.trained_run import TrainedRun
from feedline.nn.forward import Forward
from feedline.plugins.guard import UntrustedCode
from feedline.runs.folds import members_of
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.terminal import terminal_output

log = logging.getLogger(__name__)
#: With fewer samples, a shuffle mostly leaves a column as it is, and a score is mostly chance.
_FEWEST_SCORED = 20
#: The input is its own background only if it has at least this many samples.
_FEWEST_IN_BACKGROUND = 10
_Opening = AbstractContextManager[tuple[Data, Forward]]


class _Opened(NamedTuple):
    """The same samples, as each of some runs takes them."""

    runs: Sequence[TrainedRun]
    datas: Sequence[Data]
    model: Model
    positions: np.ndarray


def explain(request: Request, output: OutputFolder) -> Findings:
    folds_folder = request.run if members_of(request.run) else None
    runs = [TrainedRun(path, None, request.overrides, folds_folder) for path in run_paths(request)]
    with runs[0].guarded():
        answer_names(runs[0])  # A task that has none is refused before any data is read.
    explanation = _Explanation(request, Effort.of(request, runs[0].spec), output)
    # A user's model may draw random numbers even when it predicts.
    with PrivateRandom(key("explain")):
        if request.input:
            explanation.add_input(runs)
        else:
            for run in runs:
                explanation.add_validation(run, folds=len(runs))
    return explanation.finished()


class _Explanation:
    def __init__(self, request: Request, effort: Effort, output: OutputFolder) -> None:
        self._request, self._effort, self._output = request, effort, output
        self._findings = Findings(str(request.run))

    def add_validation(self, run: TrainedRun, folds: int) -> None:
        request, findings = self._request, self._findings
        with ExitStack() as stack:
            try:
                data, forward = stack.enter_context(own_data(run, request.overrides))
            except OwnDataError as error:
                raise FeedlineError(
                    f"{error}\nName other data with input=PATH or, if it has only moved, its new "
                    "place with dataset.path=PATH."
                ) from None
            positions, findings.source = data.splits.positions["val"], "validation samples"
            if not len(positions):
                positions, findings.source = data.splits.positions["train"], "training samples"
                findings.notes.append(
                    "The run has no validation samples. On its training samples, a column that it "
                    "has learnt by heart looks important."
                )
            if folds > 1:
                findings.source += f" of {folds} folds, each by its own fold's model"
            opened = _Opened([run], [data], Model([run], [forward], request.answer), positions)
            self._add(opened, folds, run.folder.name if folds > 1 else None)

    def add_input(self, runs: Sequence[TrainedRun]) -> None:
        request, findings = self._request, self._findings
        findings.source = f"samples in {request.input}"
        if len(runs) > 1:
            findings.source += f", by the mean of {len(runs)} folds"
        with ExitStack() as stack:
            first, *others = self._openings(runs, request.input, Purpose.PREDICT)
            pairs = [stack.enter_context(first), *_entered_quietly(stack, others)]
            datas, forwards = zip(*pairs, strict=True)
            for why in datas[0].skipped.values():
                log.warning(f"No explanation for {why}")
            model = Model(runs, forwards, request.answer)
            opened = _Opened(runs, datas, model, datas[0].splits.positions["test"])
            self._add(opened, 1, None)

    def _add(self, opened: _Opened, folds: int, fold: str | None) -> None:
        """`folds` is how many share the samples that are explained."""
        count = ceil_div(self._effort.samples, folds)
        findings, data = self._findings, opened.datas[0]
        if not len(opened.positions):
            raise FeedlineError("The input has no samples that can be read.")
        inputs = explained_inputs(data)
        columns = Columns.of(inputs)
        self._output.take_data_of(data)
        findings.available += len(opened.positions)
        findings.key_columns = data.splits.view.key_columns
        findings.input_names = {
            column.input: inputs[column.input].spec.field for column in columns.all
        }
        findings.gives_probabilities = opened.model.gives_probabilities
        if data.splits.view.window:
            findings.notes.append(
                "A contribution is that of the column's whole window. The value shown is its "
                "latest or, with dataset.known, that of the first step."
            )
        shapley = None
        if len(columns) > 1 or inputs[0].has_columns:
            shapley = self._measure_columns(opened, columns)
        words = None
        if text_fields(data.inputs):
            words = WordExplainer(opened.model, opened.datas, opened.positions)
        explainer = SampleExplainer(
            opened.model, opened.datas, inputs, shapley, words, self._output
        )
        positions = drawn(opened.positions, count)
        samples = explainer.explain(positions, fold)
        findings.samples += samples
        if words:
            wider = drawn(opened.positions, max(words.affordable_samples() // folds, count))
            further = explainer.only_words(np.setdiff1d(wider, positions))
            for texts in chain((sample.texts for sample in samples), further):
                findings.word_tally.add(texts)
            findings.word_tally.opposites = opened.model.opposites
        names, explained = opened.model.names, len(findings.samples[-1].accounts)
        if 0 < explained < len(names) and not opened.model.gives_probabilities:
            findings.notes.append(f"answer=NAME explains another, as in 'answer={names[-1]}'.")

    def _measure_columns(self, opened: _Opened, columns: Columns) -> Shapley:
        """Chooses the background and the columns to tell apart, and finds their importance."""
        findings, model = self._findings, opened.model
        held, batch = one_batch(opened.datas, drawn(opened.positions, self._effort.held))
        candidates, source = self._background_candidates(opened, held)
        background = typical_rows(model, columns, candidates, self._effort.background_rows)
        findings.background = f"{counted(len(background), 'sample')} of {source}"
        # The first fold chooses the columns for all, so that their results can be pooled.
        if findings.columns is None and len(columns) > self._request.columns + 1:
            sizes = sensitivities(model, columns, held, background)
            findings.sensitivities = dict(zip(columns.all, sizes.tolist(), strict=True))
            strongest = sizes.argsort(descending=True, stable=True)[: self._request.columns]
            findings.columns = columns.keeping(set(strongest.tolist()))
        findings.columns = columns = findings.columns or columns

        labelled = self._labelled_input(opened) if self._request.input else (held, batch)
        if labelled and len(labelled[0]) < _FEWEST_SCORED:
            findings.notes.append(
                f"Under {_FEWEST_SCORED} samples are too few to score columns by."
            )
        elif labelled:
            losses = permutation_importance(model, columns, labelled[0], model.badness(labelled[1]))
            findings.score_losses += list(losses.numpy())
            findings.score_name = model.score_name
            findings.scored_samples += len(labelled[0])
        return Shapley(model, columns, background)

    def _background_candidates(self, opened: _Opened, held: Samples) -> tuple[Samples, str]:
        """Samples to choose the background from, and what they are in words."""
        request, runs = self._request, opened.runs
        with ExitStack() as stack:
            datas, split, source = opened.datas, "train", "the training data"
            if request.background:
                # The last windows of a series, which are all that is forecast, would be too few.
                is_series = datas[0].splits.view.uses_past_targets
                purpose = Purpose.EVALUATE if is_series else Purpose.PREDICT
                openings = self._openings(runs, request.background, purpose)
                datas = [data for data, _ in _entered_quietly(stack, openings)]
                split, source = "test", request.background
            elif request.input:
                openings = [own_data(run, request.overrides, is_background=True) for run in runs]
                try:
                    datas = [data for data, _ in _entered_quietly(stack, openings)]
                except (OwnDataError, UntrustedCode) as error:
                    return self._input_as_background(held, error), "the input"
            most = max(self._effort.held, self._effort.background_rows)
            return one_batch(datas, drawn(datas[0].splits.positions[split], most))[0], source

    def _input_as_background(self, held: Samples, error: FeedlineError) -> Samples:
        remedy = "Name some ordinary samples, such as the training file, with background=PATH."
        if len(held) < _FEWEST_IN_BACKGROUND:
            raise FeedlineError(
                f"{error}\nA prediction is explained by comparing it with others, and the input "
                f"has only {counted(len(held), 'sample')}. {remedy}"
            )
        self._findings.notes.append(
            f"{first_line(error)} So the input's samples are compared with each other. {remedy}"
        )
        return held

    def _labelled_input(self, opened: _Opened) -> tuple[Samples, Batch] | None:
        """The samples that `feedline evaluate` would score."""
        openings = self._openings(opened.runs, self._request.input, Purpose.EVALUATE)
        with ExitStack() as stack:
            try:
                datas = [data for data, _ in _entered_quietly(stack, openings)]
            except FeedlineError as error:
                cause = first_line(error).partition(". ")[0].removesuffix(".")
                self._findings.notes.append(f"The input is not scored: {cause}.")
                return None
            return one_batch(datas, drawn(datas[0].splits.positions["test"], self._effort.held))

    def _openings(
        self, runs: Sequence[TrainedRun], path: str | None, purpose: Purpose
    ) -> list[_Opening]:
        return [run.opened(path, self._request.overrides, purpose) for run in runs]

    def finished(self) -> Findings:
        findings, notes = self._findings, self._findings.notes
        if len(findings.samples) < findings.available:
            notes.append(
                "The samples are a fixed random draw. samples=N or samples=all takes more."
            )
        if findings.sensitivities:
            notes.append(
                f"Of the {len(findings.sensitivities):,} columns, the {self._request.columns} that "
                "move the answers most are told apart, and the rest count as one (columns=N)."
            )
        if findings.score_losses and not findings.has_score:
            notes.append(f"{findings.score_name} is not defined on these samples.")
        if len(findings.samples[0].accounts) > 1:
            notes.append(
                "A column's mean contribution is over several answers, each in its own units. "
                "answer=NAME explains one."
            )
        findings.notes = list(dict.fromkeys(notes))
        return findings


def _entered_quietly(stack: ExitStack, openings: Sequence[_Opening]) -> list[tuple[Data, Forward]]:
    """All that there is to say of this data has been said."""
    with terminal_output(logging.ERROR):
        return [stack.enter_context(opening) for opening in openings]
