"""One run from its config to its result: folder, data, model, loop, test."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from feedline.config.compose import Job
from feedline.config.schema import Config
from feedline.data.formats.registry import open_sources
from feedline.data.loading.context import Setting
from feedline.data.loading.data import Data
from feedline.data.prepare import join_parts, prepare
from feedline.nn.model_file import image_defaults
from feedline.reporting.report import Report
from feedline.runs.checkpoints import Checkpoints, load_weights
from feedline.runs.progress import State
from feedline.runs.result import Result
from feedline.runs.start import Start, begin
from feedline.runtime import devices
from feedline.runtime.launch import launch
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.ranks import Ranks, is_launched, joined_ranks
from feedline.runtime.signals import Stop, StopRequests, on_stop_signals
from feedline.runtime.terminal import program, terminal_output
from feedline.training.evaluate import evaluate
from feedline.training.loop import Loop, OnValidation
from feedline.training.setup import assemble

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
        dataset = replace(config.dataset, group=config.split.group, time=config.split.time)
        dataset = replace(dataset, is_collated=config.loader.collate_fn is not None)
        opened = open_sources(dataset, use_cache=config.loader.uses_cache)
        source = join_parts(opened, config)
        if config.loader.uses_cache and not config.dataset.limit:
            source.file_state  # noqa: B018 (cached here, so that other ranks get it too)
        return opened, source

    def can_share(found: Any) -> bool:
        return found[1].train.worth_storing and not found[1].runs_user_code

    opened, source = (ranks or Ranks()).once_per_machine(open_and_list, can_share)
    # A run that goes on has them in its config, and need not ask a hub again.
    is_settled = setting.saved and config.dataset.image_size != "auto" and config.dataset.std
    wanted = {} if is_settled else image_defaults(config.model)
    return prepare(source, opened, config, replace(setting, of_model=wanted))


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
        config, stepper, stages, about_weights = assemble(data, device, ranks, saved)
        state = State(**saved["progress"]) if saved else State()
        if config.trainer.monitor_mode != "auto":
            state.more_is_better = config.trainer.monitor_mode == "max"
        checkpoints = Checkpoints(start.folder.path)
        loop = Loop(
            config,
            data,
            stepper,
            stages,
            state,
            ranks,
            report,
            checkpoints,
            requests,
            on_validation,
        )
        report.begin(
            config, data, stepper, state, ranks.count, [about_weights, stages.describe()], saved
        )
        loop.run()
        best, state.best_row = ranks.from_main(
            lambda: checkpoints.best(state.history, state.best_row or 0)
        )
        load_weights(stepper.forward.model, best)
        stepper.forward.module = stepper.forward.model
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
