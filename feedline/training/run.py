"""One run from its config to its result: folder, data, model, loop, refit, test."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from feedline.config.job import Job
from feedline.config.schema import Config
from feedline.data.loading.context import RunContext, SavedData
from feedline.data.loading.data import Data
from feedline.data.prepare import prepare
from feedline.errors import FeedlineError
from feedline.nn.model_file import ModelFile
from feedline.plugins.guard import Consent
from feedline.reporting.report import MainReport, Report, RunState
from feedline.reporting.summary import describe_training
from feedline.runs import code_record
from feedline.runs.checkpoints import Checkpoints, RefitCheckpoints
from feedline.runs.format.result import Result, Status
from feedline.runs.progress import TrainingProgress
from feedline.runs.resume_config import with_task_as_asked
from feedline.runs.start import Start, begin
from feedline.runs.trust import guarded
from feedline.runtime import devices
from feedline.runtime.activity import workers_reading
from feedline.runtime.cluster import check_slurm_tasks, is_launched
from feedline.runtime.distributed.failures import ConnectionFailure, explained_connection_errors
from feedline.runtime.distributed.launch import launch
from feedline.runtime.distributed.ranks import Ranks, process_group
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.signals import Stop, StopRequests, on_stop_signals
from feedline.runtime.terminal import program, terminal_output
from feedline.tasks.registry import target_codecs
from feedline.training.ending.out_of_fold import OutOfFold
from feedline.training.ending.predictions import with_validation_table
from feedline.training.ending.refit import refit
from feedline.training.ending.scores import restore_best, with_test, with_validation
from feedline.training.loop import OnValidation, Trainer
from feedline.training.setup.build import Setup, set_up
from feedline.training.setup.warm_start import model_of_weights

log = logging.getLogger(__name__)


def run(job: Job, consent: Consent, on_validation: OnValidation | None = None) -> Result:
    check_slurm_tasks()
    if job.config.trainer.devices > 1 and not is_launched():
        run_rank = partial(run, consent=consent, on_validation=on_validation)
        has_objects = bool(job.objects) or job.sampler is not None
        return launch(run_rank, job, job.config.trainer.devices, has_users_objects=has_objects)
    stop_requests = StopRequests()
    with ExitStack() as stack:
        ranks = stack.enter_context(process_group())
        if not ranks.is_main:
            stack.enter_context(terminal_output(logging.ERROR))
        stack.enter_context(on_stop_signals(stop_requests))
        stack.enter_context(PrivateRandom(key("weights", job.config.seed)))
        start = stack.enter_context(begin(job, ranks))
        stack.enter_context(_saying_how_to_resume(start, job))
        stack.enter_context(_logging_the_error(start, ranks))
        if on_validation:
            on_validation = partial(_decided_by_main, on_validation, ranks)

        with _recording_a_failed_start(start, job, ranks), _explained_errors():
            config = start.config
            # A new job of a sweep takes defaults from the runs beside it.
            if job.in_sweep or not start.is_new:
                stack.enter_context(guarded(config, job.folds_folder or start.folder.path, consent))
            if start.checkpoint is None:
                config = stack.enter_context(model_of_weights(config, consent))
            config, device = _on_device(config, job, ranks)
            processes = ranks.local_count * job.parallel
            threads = devices.choose_threads(config.trainer.threads, processes)
            stack.enter_context(devices.torch_settings(threads, config.trainer.deterministic))
            load = partial(_load_training_data, device, job, ranks)
            saved_data = start.checkpoint.data if start.checkpoint else None
            data = stack.enter_context(load(config, saved_data))
            # The job has the config of the first start, where `auto` is not settled yet.
            may_split = job.config.loader.batch_size == "auto"
            setup = set_up(
                data, device, ranks, start.checkpoint, may_split=may_split, folder=start.folder.path
            )
            torch.set_num_threads(int(setup.config.trainer.threads))  # The model may want fewer.
            state = _state_at_start(start, job, data, setup, ranks)
            is_reporting = ranks.is_main and job.is_reported
            report = MainReport(state) if is_reporting else Report()

        with _reporting(report), _explained_errors(setup.config):
            about_training = describe_training(
                setup.config,
                state.model,
                setup.step.optimizer,
                setup.about_weights,
                ranks.count,
                start.folder.path,
            )
            report.begin(about_training, is_resumed=start.checkpoint is not None)
            checkpoints = Checkpoints(start.folder.path)
            out_of_fold = OutOfFold(state) if data.splits.folds and ranks.is_main else None
            trainer = Trainer(
                state,
                setup,
                ranks,
                report,
                stop_requests,
                checkpoints,
                on_validation,
                keep_outputs=out_of_fold.keep if out_of_fold else None,
            )
            _fit(trainer, state, ranks)
            result = replace(state.result("finished"), ended_by=trainer.why_it_ended())
            result, review = with_validation(result, state, setup, ranks)
            if review and out_of_fold:
                out_of_fold.write(review.baseline)
            if review and is_reporting:
                result = with_validation_table(result, state, review.evaluation)
            if _needs_refit(state, ranks):
                refitted = stack.enter_context(refit(state, setup, load, ranks, stop_requests))
                state, setup = refitted.run, refitted.setup
                result = replace(result, refit=refitted.facts())
            result = with_test(result, state, setup, ranks)
            report.finish(result, review)
            ranks.gather(None)  # No rank leaves before the files are whole.
    if stop_requests.number and job.in_sweep:
        # The signal arrived after this job's last step, so pass it on to stop the sweep.
        raise Stop(stop_requests.number)
    return replace(result, model=None if ranks.count > 1 else state.model)


def load_data(config: Config, **context: Any) -> Data:
    """The data as the config's task and model want it. `context` has fields of `RunContext`."""
    tasks = target_codecs(config.dataset.task)
    model_defaults = ModelFile(config.model).input_defaults
    with workers_reading(config.dataset.path):
        return prepare(config, RunContext(tasks, model_defaults=model_defaults, **context))


def load_without_training(job: Job, consent: Consent, **context: Any) -> Data:
    """The data that the job would train on."""
    with ExitStack() as stack:
        stack.enter_context(devices.explained_torch_errors())
        config = job.config
        if config.resume not in (None, "auto"):
            stack.enter_context(guarded(config, job.folder, consent))
        config = stack.enter_context(model_of_weights(config, consent))
        return load_data(config, **context)


def _on_device(config: Config, job: Job, ranks: Ranks) -> tuple[Config, torch.device]:
    trainer = config.trainer
    device = devices.choose_device(trainer.device, ranks.local_rank, ranks.local_count, job.slot)
    # All ranks share one config, so it cannot name the GPU of one of them.
    name: Any = device.type if ranks.count > 1 else str(device)
    return replace(config, trainer=replace(trainer, device=name)), device


def _load_training_data(
    device: torch.device, job: Job, ranks: Ranks, config: Config, saved: SavedData | None
) -> Data:
    return load_data(
        with_task_as_asked(config, job.config),
        device=device,
        ranks=ranks,
        processes_on_machine=ranks.local_count * job.parallel,
        saved=saved,
        sampler=job.sampler,
    )


def _state_at_start(start: Start, job: Job, data: Data, setup: Setup, ranks: Ranks) -> RunState:
    if start.checkpoint:
        progress, code = start.checkpoint.progress, start.checkpoint.code
    else:
        progress = TrainingProgress()
        code = code_record.keep_copies(start.folder.path / "code") if ranks.is_main else {}
    mode = setup.config.trainer.monitor_mode
    if mode != "auto":
        progress = replace(progress, more_is_better=mode == "max")
    task, model = setup.step.task, setup.step.forward.model
    return RunState(job, start.folder, setup.config, data, task, model, progress, code)


def _fit(trainer: Trainer, state: RunState, ranks: Ranks) -> None:
    if ranks.is_main and not trainer.why_it_ended():
        # The best epoch may change now, and a refit was made for the old one.
        RefitCheckpoints(state.folder.path).discard()
    trainer.fit()
    restore_best(state, ranks)


def _needs_refit(state: RunState, ranks: Ranks) -> bool:
    """A resume may have asked for it, which the run's own settings do not show."""
    has_begun = ranks.from_main(RefitCheckpoints(state.folder.path).exist)
    return has_begun or (state.config.trainer.refit and not state.progress.is_pruned)


def _decided_by_main(on_validation: OnValidation, ranks: Ranks, number: int, score: float) -> bool:
    """Only rank 0 asks, so that all ranks end at the same step."""
    return ranks.from_main(partial(on_validation, number, score))


@contextmanager
def _explained_errors(settled: Config | None = None) -> Iterator[None]:
    torch_errors = devices.explained_torch_errors(
        compiles=settled is not None and settled.trainer.compile,
        batch_size=int(settled.loader.batch_size) if settled else None,
    )
    with torch_errors, explained_connection_errors():
        yield


@contextmanager
def _logging_the_error(start: Start, ranks: Ranks) -> Iterator[None]:
    """Every rank writes, because rank 0 may learn only that another rank has ended."""
    try:
        yield
    except Exception as error:
        start.folder.log_error(f"Rank {ranks.rank}: {error}" if ranks.count > 1 else str(error))
        if isinstance(error, ConnectionFailure):
            log.info(f"The log is in {start.folder.path}")
        raise


@contextmanager
def _saying_how_to_resume(start: Start, job: Job) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if not job.folds_folder:  # The folds say how to go on with them all.
            log.info(f"Interrupted. To go on: {program()} resume={start.folder.quoted()}")
        if isinstance(interrupt, Stop):
            raise
        raise Stop from None


@contextmanager
def _recording_a_failed_start(start: Start, job: Job, ranks: Ranks) -> Iterator[None]:
    """For a run that ends before it has a report."""

    def record(status: Status, error: str | None = None) -> None:
        # A resume that is refused leaves the old result as it is.
        with suppress(OSError, FeedlineError):
            if ranks.is_main and Result.read(start.folder.path) is None:
                Result(start.folder.path, status, error=error).write()

    try:
        yield
    except KeyboardInterrupt:
        record("interrupted")
        raise
    except Exception as error:
        if job.in_sweep or not start.is_new or isinstance(error, ConnectionFailure):
            record("failed", str(error))
        elif ranks.is_main:
            start.folder.discard()  # Nothing was trained, so there is nothing to keep.
        raise


@contextmanager
def _reporting(report: Report) -> Iterator[None]:
    """Record how the run ends, however that is."""
    try:
        yield
    except KeyboardInterrupt:
        report.abort("interrupted")
        raise
    except Exception as error:
        report.abort("failed", str(error))
        raise
    finally:
        report.close()
