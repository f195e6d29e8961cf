"""One run from its config to its result: folder, data, model, loop, test."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from feedline.config.composing import Job
from feedline.config.schema import Config
from feedline.data import machine
from feedline.data.dataset import Data
from feedline.data.paths import existing
from feedline.data.preparing import Setting, join_parts, prepare
from feedline.data.randomness import PrivateRandom, key
from feedline.errors import FeedlineError
from feedline.plugins.datasets import open_sources
from feedline.plugins.models import build_model, choose_model, image_defaults
from feedline.reporting.console import program, terminal_output
from feedline.reporting.report import Report
from feedline.reporting.result import Result
from feedline.training import devices
from feedline.training.checkpoints import Checkpoints, load_weights, start_from
from feedline.training.evaluating import evaluate
from feedline.training.forward import Forward
from feedline.training.launching import launch
from feedline.training.loop import Loop, OnValidation
from feedline.training.optimizing import build_optimizer
from feedline.training.ranks import Ranks, is_launched, joined_ranks
from feedline.training.resuming import Start, begin
from feedline.training.state import State, auto_epochs
from feedline.training.stepping import Stepper
from feedline.training.stopping import Stop, StopRequests, on_stop_signals
from feedline.training.tasks import make_task
from feedline.training.trial import check_collated, has_unused_parameters, try_batch

log = logging.getLogger(__name__)


def run(job: Job, on_validation: OnValidation | None = None) -> Result:
    if job.config.trainer.devices > 1 and not is_launched():
        return launch(run, job, job.config.trainer.devices)
    requests = StopRequests()
    with ExitStack() as stack:
        ranks = stack.enter_context(joined_ranks())
        if not ranks.is_main:
            stack.enter_context(terminal_output(logging.ERROR))
        stack.enter_context(on_stop_signals(requests))
        stack.enter_context(PrivateRandom(key("weights", job.config.seed)))
        start = stack.enter_context(begin(job, ranks))
        report = stack.enter_context(_reporting(start, job, ranks))
        result = _train(start, job, ranks, report, requests, on_validation)
    if requests.number and job.in_sweep:
        raise Stop(requests.number)  # It came too late for this run, but is meant for the sweep.
    return result


@contextmanager
def _reporting(start: Start, job: Job, ranks: Ranks) -> Iterator[Report]:
    """Record how the run ends, however that is."""
    report = Report(start.folder, job, is_silent=not ranks.is_main)
    try:
        yield report
    except KeyboardInterrupt as stop:
        report.end("interrupted")
        log.info(f"Interrupted. To go on: {program()} resume={start.folder.quoted()}")
        raise stop if isinstance(stop, Stop) else Stop() from None
    except Exception as error:
        if report.has_begun or job.in_sweep or not start.is_new:
            report.end("failed", error=str(error))
        elif ranks.is_main:
            start.folder.discard()  # Nothing was trained, so there is nothing to keep.
        raise
    finally:
        report.close()


def load_data(config: Config, setting: Setting, ranks: Ranks | None = None) -> Data:
    def open_and_list() -> Any:
        opened = open_sources(config.dataset, use_cache=config.loader.uses_cache)
        source = join_parts(opened, config)
        if config.loader.uses_cache and not config.dataset.limit:
            source.file_state  # noqa: B018 (cached here, so that other ranks get it too)
        return opened, source

    def can_share(found: Any) -> bool:
        return found[1].train.worth_storing and not found[1].runs_user_code

    opened, source = (ranks or Ranks()).once_per_machine(open_and_list, can_share)
    return prepare(source, opened, config, replace(setting, of_model=image_defaults(config.model)))


def _train(
    start: Start,
    job: Job,
    ranks: Ranks,
    report: Report,
    requests: StopRequests,
    on_validation: OnValidation | None,
) -> Result:
    config, saved = start.config, start.checkpoint
    device = devices.choose_device(
        config.trainer.device, ranks.local_rank, ranks.local_count, job.slot
    )
    sharing = ranks.local_count * job.parallel
    config = replace(config, trainer=devices.settle(config.trainer, device, ranks.count, sharing))
    setting = Setting(
        device,
        sampler=job.sampler,
        saved=saved and saved["data"],
        rank=ranks.rank,
        ranks=ranks.count,
        local_ranks=sharing,
        gather=ranks.gather,
    )
    with devices.torch_settings(config.trainer), load_data(config, setting, ranks) as data:
        config, stepper, about_weights = _assemble(data, device, ranks, saved)
        state = State(**saved["progress"]) if saved else State()
        if config.trainer.monitor_mode != "auto":
            state.more_is_better = config.trainer.monitor_mode == "max"
        checkpoints = Checkpoints(start.folder.path)
        loop = Loop(
            config, data, stepper, state, ranks, report, checkpoints, requests, on_validation
        )
        report.begin(config, data, stepper, state, ranks.count, about_weights, saved)
        loop.run()
        best, state.best_row = ranks.from_main(
            lambda: checkpoints.best(state.history, state.best_row or 0)
        )
        load_weights(stepper.forward.model, best)
        found = {
            side: evaluate(stepper.forward, stepper.task, loader, ranks, title)
            for side, loader, title in (
                ("val", data.val, "Reviewing"),
                ("test", data.test, "Testing"),
            )
            if len(loader)
        }
        result = report.finish(found, loop.why_it_ended())
        ranks.gather(None)  # No rank leaves before the files are whole.
        return replace(result, model=None if ranks.count > 1 else stepper.forward.model)


def _assemble(
    data: Data, device: torch.device, ranks: Ranks, saved: dict[str, Any] | None
) -> tuple[Config, Stepper, str | None]:
    config, trainer = data.config, data.config.trainer
    task = make_task(data.spec, data.target_scale, trainer, device)
    if not len(data.train):
        raise FeedlineError(
            f"loader.drop_last leaves no batch: {data.spec.samples:,} samples train, and "
            f"loader.batch_size is {config.loader.batch_size}. Lower it."
        )
    if trainer.max_epochs == "auto":
        steps = -(-len(data.train) // trainer.accumulate)
        trainer = replace(trainer, max_epochs=auto_epochs(trainer, data.spec.samples, steps))
    batch = next((data.val or data.train).batches())
    if config.loader.collate_fn:
        check_collated(batch, data.spec)
    config = replace(config, trainer=trainer, model=choose_model(config.model, data.spec))
    with PrivateRandom(key("weights", config.seed)):
        spec = replace(data.spec, needs_weights=not (saved or config.model.weights))
        model = build_model(config.model, spec).to(device)
        forward = Forward(model, device, trainer.precision)
        try_batch(forward, task, batch)
    if device.type == "cpu" and any(isinstance(one, torch.nn.Conv2d) for one in model.modules()):
        machine.keep_freed_memory()
    about_weights = None
    if saved:
        load_weights(model, saved["model"])
    elif config.model.weights:
        about_weights = start_from(
            model, existing(config.model.weights, "model.weights"), data.state_dict()
        )
    has_unused = ranks.count > 1 and has_unused_parameters(forward, task, batch)
    forward.wrapped = ranks.wrap(model, device, has_unused=has_unused)
    stepper = Stepper(forward, task, build_optimizer(config.optimizer, model), config, ranks)
    if saved:
        stepper.optimizer.load_state_dict(saved["optimizer"])
        if saved["scaler"]:
            stepper.scaler.load_state_dict(saved["scaler"])
    return config, stepper, about_weights
