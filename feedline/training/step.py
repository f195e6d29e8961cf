"""One optimiser step, over one batch or over several that accumulate."""

import logging
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from feedline.config.schema import Config
from feedline.data.loading.loader import Batch
from feedline.nn.forward import Forward, penalty_in
from feedline.nn.heads import ComposedModel
from feedline.nn.micro_batches import MicroBatches
from feedline.nn.row_noise import RowNoise
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.randomness import key, seed_globals
from feedline.tasks.base import Task
from feedline.training.mixing import mix_batch, neighbours
from feedline.training.optimizers.averaging import WeightAverage
from feedline.training.optimizers.build import rate_factor

log = logging.getLogger(__name__)


class TrainingStep:
    def __init__(
        self,
        forward: Forward,
        task: Task,
        optimizer: Optimizer,
        config: Config,
        ranks: Ranks,
        micro_batches: MicroBatches,
    ) -> None:
        self.forward, self.task, self.optimizer = forward, task, optimizer
        self._config, self._ranks = config, ranks
        self._parameters = list(forward.model.parameters())
        self._composed = forward.model if isinstance(forward.model, ComposedModel) else None
        averaged = self._composed.averaged_part() if self._composed else forward.model
        self.average = WeightAverage(averaged, float(config.trainer.average_weights))
        # L-BFGS compares gradients with losses inside its step, where none can be unscaled.
        scales_loss = config.trainer.precision == "fp16" and not isinstance(optimizer, LBFGS)
        self.scaler = torch.amp.GradScaler(forward.device.type, enabled=scales_loss)
        self._micro_batches = micro_batches
        self._row_noises = [
            layer for layer in forward.model.modules() if isinstance(layer, RowNoise)
        ]
        self._reported_size = config.trainer.micro_batch_size
        #: Of the last step that was asked to measure it.
        self.gradient_norm: Tensor | None = None

    def __call__(
        self, batches: list[Batch], step: int, total_steps: int, *, measure: bool
    ) -> Tensor:
        """Gives the sum of this rank's losses, still on the device."""
        self._seed(step)
        factor = rate_factor(self._config.scheduler, step, total_steps)
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor
        if isinstance(self.optimizer, LBFGS):
            loss_sum = self._step_with_closure(batches)
        else:
            loss_sum = self._backward(batches, measure)
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.average.update(step)
        return loss_sum

    def _seed(self, step: int) -> None:
        """Dropout as a function of the step needs no saved state, and suits any number of ranks."""
        seed = key("step", self._config.seed, step, self._ranks.rank)
        seed_globals(seed)
        for index, noise in enumerate(self._row_noises):
            noise.reseed(key("row noise", self._config.seed, step, index))
        device = self.forward.device
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)

    def _backward(self, batches: list[Batch], measure: bool) -> Tensor:
        # Ranks average their gradients, and every sample of the step must weigh the same.
        sample_weight = self._ranks.count / sum(batch.size for batch in batches)
        accumulate = partial(self._accumulate, sample_weight)
        loss_sum = self._micro_batches.fitted(accumulate, batches)
        if self._micro_batches.size != self._reported_size:
            self._report_smaller_parts()
        self._clip_and_measure(measure)
        return loss_sum

    def _accumulate(self, sample_weight: float, parts: list[Batch]) -> Tensor:
        """Leaves the gradients of all these parts, and gives the sum of their losses."""
        for parameter in self._parameters:
            parameter.grad = None
        loss_sums = []
        for part in parts:
            with ExitStack() as stack:
                if part.share <= 1:
                    stack.enter_context(self.forward.with_running_statistics())
                if self._composed:
                    stack.enter_context(self._composed.training_on(part.ids))
                if part is not parts[-1] and self._ranks.count > 1:
                    stack.enter_context(self.forward.training_wrapper.no_sync())
                loss, penalty = self._loss_and_penalty(part)
                total = loss if penalty is None else loss + penalty
                weight = part.share * sample_weight
                self.scaler.scale(total if weight == 1 else total * weight).backward()
            loss_sums.append(loss.detach() * part.share)
        return loss_sums[0] if len(loss_sums) == 1 else torch.stack(loss_sums).sum()

    def _loss_and_penalty(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        inputs, augment = batch.inputs, self._config.augment
        neighbours_share = 0.0
        if augment.mixup or augment.cutmix:
            inputs, neighbours_share = mix_batch(inputs, augment)
        targets = self.task.targets_for_loss(batch)
        model_outputs = self.forward(inputs, targets)
        outputs = self.task.for_loss(model_outputs)
        loss = self.task.loss(outputs, targets, batch.weights)
        if neighbours_share:
            weights = None if batch.weights is None else neighbours(batch.weights)
            loss = loss.lerp(
                self.task.loss(outputs, neighbours(targets), weights), neighbours_share
            )
        return loss, penalty_in(model_outputs)

    def _report_smaller_parts(self) -> None:
        self._reported_size = size = self._micro_batches.size
        log.warning(
            f"A batch does not fit in memory, so it is taken in parts of {size:,}, whose gradients "
            "add up. The batches and their order stay, but layers such as BatchNorm see each part "
            f"by itself. To start that way: trainer.micro_batch_size={size}"
        )

    def _clip_and_measure(self, measure: bool) -> None:
        if largest_norm := self._config.trainer.clip_grad_norm:
            self.scaler.unscale_(self.optimizer)
            self.gradient_norm = nn.utils.clip_grad_norm_(self._parameters, largest_norm)
        elif measure:
            gradients = [parameter.grad for parameter in self._parameters]
            dense = [gradient.to_dense() for gradient in gradients if gradient is not None]
            scaled_norm = nn.utils.get_total_norm(dense)
            self.gradient_norm = scaled_norm / self.scaler.scale(torch.ones_like(scaled_norm))

    def _step_with_closure(self, batches: list[Batch]) -> Tensor:
        """L-BFGS computes the loss several times. The first is that of the step."""
        loss_sums: list[Tensor] = []

        def closure() -> float:
            loss_sums.append(self._backward(batches, measure=True))
            (of_all_ranks,) = self._ranks.sum_over_ranks([float(loss_sums[-1])])
            return of_all_ranks / sum(batch.size for batch in batches)

        self.optimizer.step(closure)
        return loss_sums[0]
