"""One optimiser step, over one batch or over several that accumulate."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from feedline.config.schema import Config
from feedline.data.loading.loader import Batch
from feedline.nn.averaging import Average
from feedline.nn.forward import Forward
from feedline.runtime.randomness import key, seed_globals
from feedline.runtime.ranks import Ranks
from feedline.tasks.registry import Task
from feedline.training.mixing import mixed, neighbours
from feedline.training.optimizer import rate_factor


class Stepper:
    def __init__(
        self, forward: Forward, task: Task, optimizer: Optimizer, config: Config, ranks: Ranks
    ) -> None:
        self.forward, self.task, self.optimizer = forward, task, optimizer
        self._config, self._ranks = config, ranks
        self._parameters = list(forward.model.parameters())
        self.average = Average(forward.model, config.trainer.average_weights)
        self.scaler = torch.amp.GradScaler(
            forward.device.type, enabled=config.trainer.precision == "fp16"
        )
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
            losses = self._step_with_closure(batches)
        else:
            losses = self._gradients(batches, measure)
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.average.update(step)
        return losses

    def _seed(self, step: int) -> None:
        # Dropout as a function of the step needs no saved state, and suits any number of ranks.
        seed = key("step", self._config.seed, step, self._ranks.rank)
        seed_globals(seed)
        device = self.forward.device
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)

    def _gradients(self, batches: list[Batch], measure: bool) -> Tensor:
        for parameter in self._parameters:
            parameter.grad = None
        # Ranks average their gradients, and every sample of the step must weigh the same.
        weight = self._ranks.count / sum(batch.size for batch in batches)
        sums = []
        for batch in batches:
            with ExitStack() as stack:
                if batch.share <= 1:
                    stack.enter_context(self.forward.on_one_sample())
                if batch is not batches[-1] and self._ranks.count > 1:
                    stack.enter_context(self.forward.wrapped.no_sync())
                loss = self._loss(batch)
                share = batch.share * weight
                self.scaler.scale(loss if share == 1 else loss * share).backward()
            sums.append(loss.detach() * batch.share)
        most = self._config.trainer.clip_grad_norm
        if most:
            self.scaler.unscale_(self.optimizer)
            self.gradient_norm = nn.utils.clip_grad_norm_(self._parameters, most)
        elif measure:
            gradients = [one.grad.to_dense() for one in self._parameters if one.grad is not None]
            norm = nn.utils.get_total_norm(gradients)
            self.gradient_norm = norm / self.scaler.scale(torch.ones_like(norm))
        return sums[0] if len(sums) == 1 else torch.stack(sums).sum()

    def _loss(self, batch: Batch) -> Tensor:
        inputs, targets, augment, share = batch.inputs, batch.targets, self._config.augment, 0.0
        if augment.mixup or augment.cutmix:
            inputs, share = mixed(inputs, augment)
        outputs = self.forward.members(inputs)

        def against(wanted: Tensor) -> Tensor:
            members = len(outputs) // len(wanted)
            return self.task.loss(outputs, torch.cat([wanted] * members) if members > 1 else wanted)

        loss = against(targets)
        return loss.lerp(against(neighbours(targets)), share) if share else loss

    def _step_with_closure(self, batches: list[Batch]) -> Tensor:
        losses: list[Tensor] = []

        def closure() -> float:
            losses.append(self._gradients(batches, measure=True))
            return self._ranks.add_up([float(losses[-1])])[0] / sum(batch.size for batch in batches)

        self.optimizer.step(closure)
        return losses[0]
