"""The runs to explain, and their data: the user's input, or what they were trained on."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from feedline.config.overrides import key_of, value_of
from feedline.config.schema import Config
from feedline.config.traits import is_path_key, is_speed_only
from feedline.data.loading.context import RunContext
from feedline.data.loading.data import Data
from feedline.data.prepare import prepare
from feedline.errors import FeedlineError, suggestion
from feedline.inference.explain.request import Request
from feedline.inference.trained_run import TrainedRun
from feedline.nn.forward import Forward
from feedline.plugins.guard import UntrustedCode
from feedline.plugins.references import is_placeholder
from feedline.runs.checkpoints import RefitCheckpoints
from feedline.runs.folder import RunFolder
from feedline.runs.folds import members_of
from feedline.runs.format.job import read_job
from feedline.runs.format.result import Result
from feedline.runs.resume_config import flat_settings, with_settings, with_task_as_asked
from feedline.runtime import devices
from feedline.runtime.activity import workers_reading
from feedline.runtime.transfer import module_on
from feedline.tasks.registry import target_codecs

log = logging.getLogger(__name__)
_FOR_THIS_MACHINE = {
    "trainer.device": "auto",
    "trainer.threads": "auto",
    "loader.num_workers": "auto",
    "loader.pin_memory": False,
}


class OwnDataError(FeedlineError):
    """The data that a run was trained on is not at hand. The caller knows the remedy."""


def run_paths(request: Request) -> list[Path]:
    """With an input, the runs that predict for it. Without, those that have validation samples."""
    members = members_of(request.run) or [request.run]
    if request.input:
        return members
    result = Result.read_if_intact(request.run) if request.run.is_dir() else None
    if result and result.folds:
        members = [request.run / name for name in result.folds]
    return list(map(_before_refit, members))


def _before_refit(run: Path) -> Path:
    best = run / "checkpoints" / "best.pt"
    if not (run.is_dir() and RefitCheckpoints(run).exist() and best.is_file()):
        return run
    log.warning(
        f"The refit of {run} has learnt the validation samples, so best.pt is explained. "
        "With input=, the refit is."
    )
    return best


@contextmanager
def own_data(
    run: TrainedRun, overrides: Sequence[str], *, is_background: bool = False
) -> Iterator[tuple[Data, Forward]]:
    """As `run.opened`, for the samples, the split and the statistics that the run began with.

    For a background, the overrides are about the input, so only their consent counts.
    """
    config = _own_config(run, [] if is_background else run.changes_in(overrides))
    if is_placeholder(config.dataset.options.get("factory")):
        raise OwnDataError("The run's data was an object from Python, and no run keeps that.")
    device = devices.choose_device(config.trainer.device)
    threads = devices.choose_threads(config.trainer.threads)
    with ExitStack() as stack:
        stack.enter_context(run.guarded(overrides, config))
        stack.enter_context(workers_reading(config.dataset.path))
        stack.enter_context(devices.torch_settings(threads, config.trainer.deterministic))
        stack.enter_context(devices.explained_torch_errors())
        context = RunContext(target_codecs(config.dataset.task), device=device, saved=run.saved)
        try:
            data = stack.enter_context(prepare(config, context))
        except UntrustedCode:
            raise
        except FeedlineError as error:
            # That advice is for a run that is resumed.
            cause = str(error).partition(" Point dataset.path")[0]
            raise OwnDataError(f"The run's own data cannot be used. {cause}") from None
        yield data, Forward(module_on(device, run.model), run.spec, device)


def _own_config(run: TrainedRun, changes: Sequence[str]) -> Config:
    config = run.config
    allowed = [
        key
        for key in flat_settings(config)
        if key in _FOR_THIS_MACHINE
        or is_speed_only(key)
        or (key.startswith("dataset.") and is_path_key(key, config))
    ]
    asked = {key_of(change): value_of(change) for change in changes}
    for key in asked:
        if key not in allowed:
            hint = suggestion(key, allowed) or " Of the data's keys, only its paths can change."
            raise FeedlineError(f"{key} cannot be set without input=.{hint}")
    # Nothing is trained, so the code that augments need not be at hand.
    config = with_settings(config, _FOR_THIS_MACHINE | {"augment.transform": None}, check=False)
    if asked and not is_placeholder(config.dataset.options.get("factory")):
        config = with_settings(config, asked)
    if RunFolder(run.folder).holds_run():  # A lone checkpoint does not tell how it was asked for.
        config = with_task_as_asked(config, read_job(run.folder).config)
    # A refit's checkpoint has the first split's settings, and a record of training on all rows.
    trains_on_all = run.saved.fingerprint.get("samples", {}).get("val") == 0
    return replace(config, split=replace(config.split, trains_on_all=trains_on_all))
