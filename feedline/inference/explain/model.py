"""What is explained: the answers of a run, or the mean answers of several."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor

from feedline.data.fields.explained import Probe
from feedline.data.loading.loader import Batch
from feedline.errors import FeedlineError, listing, suggestion
from feedline.inference.explain.remembering import remember_in
from feedline.inference.explain.request import values_in_a_sample
from feedline.inference.explain.samples import Samples
from feedline.inference.trained_run import TrainedRun
from feedline.nn.forward import Forward
from feedline.runs.format.result import Result
from feedline.tasks.base import Task
from feedline.tasks.registry import make_task

_VALUES_AT_ONCE, _MOST_AT_ONCE = 2**17, 1024
_LEAST_PROBABILITY = 1e-15


def answer_names(run: TrainedRun) -> list[str]:
    """The task's, but a lone target has the user's name for it. It refuses a task without any."""
    names = run.plain_task().answer_names()
    if not names:
        raise FeedlineError(
            f"A run of dataset.task={run.spec.task} has no single answer to explain. "
            "feedline predict shows what it finds, and where."
        )
    if run.spec.classes or len(run.spec.columns) > 1 or not run.saved.target_name:
        return names
    return [name.replace("prediction", run.saved.target_name, 1) for name in names]


class Model:
    def __init__(
        self, runs: Sequence[TrainedRun], forwards: Sequence[Forward], asked_answer: str | None
    ) -> None:
        self._run, self._forwards, device = runs[0], forwards, forwards[0].device
        self._tasks = [run.plain_task(device) for run in runs]
        self._memories = [remember_in(forward.model) for forward in forwards]
        self.names = answer_names(runs[0])
        if any(answer_names(run) != self.names for run in runs[1:]):
            raise FeedlineError("The folds differ in their classes or targets. Name one of them.")
        if asked_answer is not None and asked_answer not in self.names:
            raise FeedlineError(
                f"answer={asked_answer} is none of this run's."
                f"{suggestion(asked_answer, self.names)} It has {listing(self.names)}."
            )
        self._asked = None if asked_answer is None else self.names.index(asked_answer)
        #: The task of the answers' mean. It has the run's score, under `score_name`.
        self.task, self.score_name = self._scoring_task(device)
        self.gives_probabilities = bool(self.task.probability_columns())
        #: Of two classes that exclude each other, the other one of each.
        self.opposites: dict[str, str] = {}
        if len(self.names) == 2 and self.task.target_codec.has_one_class:
            self.opposites = dict(zip(self.names, reversed(self.names), strict=True))
        config = runs[0].config
        affordable = min(_VALUES_AT_ONCE // values_in_a_sample(runs[0].spec), _MOST_AT_ONCE)
        self.batch_size = config.trainer.micro_batch_size or max(
            affordable, int(config.loader.batch_size)
        )

    def _scoring_task(self, device: torch.device) -> tuple[Task, str]:
        """A score that needs the user's code gives way to the task's own."""
        run, plain = self._run, self._tasks[0]
        result = Result.read_if_intact(run.folder)
        name = (run.config.trainer.monitor or (result and result.monitor) or "").removeprefix(
            "val_"
        )
        is_own_loss = name == "loss" and run.config.trainer.loss is None
        if name not in plain.built_in_metrics and not is_own_loss:
            name = plain.monitor
        task = make_task(run.spec, plain.scale, replace(plain.config, monitor=name), device)
        calibrations = [member.calibration for member in self._tasks]
        is_ensemble = len(calibrations) > 1
        task.use_calibration(
            task.pooled_calibration(calibrations) if is_ensemble else calibrations[0]
        )
        return task, name

    def scores(self, samples: Samples) -> Tensor:
        """The answers, with log-odds for probabilities, which still move where a model is sure."""
        answers = self.answers(samples, is_exact=self.gives_probabilities)
        return answers.logit(_LEAST_PROBABILITY) if self.gives_probabilities else answers

    @torch.no_grad()
    def answers(self, samples: Samples, *, is_exact: bool = False) -> Tensor:
        """Samples x answers, in float64 on the CPU."""
        pieces = []
        for rows in torch.arange(len(samples)).split(self.batch_size):
            inputs = samples.take(rows).inputs  # It is a copy, which a model may change in place.
            of_runs = [
                self._answers_of(run, of_run, is_exact=is_exact)
                for run, of_run in enumerate(inputs)
            ]
            pieces.append(torch.stack(of_runs).mean(0))
        answers = torch.cat(pieces)
        if not answers.isfinite().all():
            raise FeedlineError(
                "The model gives NaN or an infinite value, so it cannot be explained."
            )
        return answers

    def _answers_of(self, run: int, inputs: list[Tensor], *, is_exact: bool = False) -> Tensor:
        task = self._tasks[run]
        outputs = task.outputs_in(self._forwards[run](tuple(inputs)))
        if is_exact and isinstance(outputs, Tensor):
            outputs = outputs.cpu().double()
        answers = task.answers(outputs)
        if not isinstance(answers, Tensor) or answers.numel() != len(inputs[0]) * len(self.names):
            raise FeedlineError(
                f"dataset.task={task.spec.task} cannot be explained: its `answers` must be a "
                "tensor, with a number for each of its `answer_names`."
            )
        return answers.reshape(len(inputs[0]), -1).cpu().double()

    def places(self, answers: Tensor) -> Tensor:
        """For each sample, which of its answers are explained."""
        if self._asked is None:
            return self.task.answers_to_explain(answers)
        return torch.full((len(answers), 1), self._asked)

    def probe(self, sample: Samples, run: int, input_index: int, places: Tensor) -> Probe:
        """Its number is log-odds, a value or, for several answers, minus how far they move."""
        inputs = sample.inputs[run]
        unaltered = self._unaltered(run, inputs)[:, places] if len(places) > 1 else None

        def score(altered: Tensor) -> Tensor:
            given = [values.repeat_interleave(len(altered), 0) for values in inputs]
            given[input_index] = altered
            with ExitStack() as stack:
                for memory in self._memories[run]:
                    stack.enter_context(memory.watching(inputs[input_index][0]))
                # In float32, the probability of a model that is sure is 1, and has no gradient.
                answers = self._answers_of(run, given, is_exact=self.gives_probabilities)[:, places]
            if unaltered is not None:
                return -(answers - unaltered).norm(dim=1)
            return (
                answers[:, 0].logit(_LEAST_PROBABILITY)
                if self.gives_probabilities
                else answers[:, 0]
            )

        # Then only the layers that the altered input reaches have gradients.
        model = self._forwards[run].model.requires_grad_(False)
        return Probe(score, model, has_slope=len(places) == 1)

    @torch.no_grad()
    def _unaltered(self, run: int, inputs: list[Tensor]) -> Tensor:
        return self._answers_of(run, [values.clone() for values in inputs])

    def outputs_for(self, answers: Tensor) -> Tensor:
        """What one model would have to give for these answers."""
        return self.task.outputs_for(answers).float().to(self.task.device)

    def badness(self, batch: Batch) -> Callable[[Tensor], float]:
        """The run's score of answers for this batch, with a sign such that more is worse."""
        task, name = self.task, self.score_name
        part = replace(batch, targets=task.targets_for_metrics(batch))
        sign = -1 if name != "loss" and task.built_in_metrics[name].more_is_better else 1

        def badness(answers: Tensor) -> float:
            outputs = self.outputs_for(answers)
            if name == "loss":
                return float(task.loss(outputs, task.targets_for_loss(batch), batch.weights))
            evaluator = task.evaluator(len(answers))
            evaluator.add(part, outputs, torch.zeros(()))
            evaluation = evaluator.merged([evaluator.state()])
            calibrated = replace(evaluation, outputs=task.calibrated(evaluation.outputs))
            return sign * task.score(name, calibrated)

        return badness
