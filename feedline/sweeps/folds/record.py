"""What a folder of folds records of itself: its latest command, and how that ended."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from feedline.config.job import Job
from feedline.errors import FeedlineError
from feedline.files.writing import replacing
from feedline.runs.folder import RunFolder
from feedline.runs.format.job import first_start_folder
from feedline.runs.format.result import Result
from feedline.runs.resume_config import resumed_config
from feedline.runs.start import choose_folder
from feedline.runtime.terminal import log, program
from feedline.sweeps.folds.jobs import with_overrides
from feedline.sweeps.stored_jobs import with_earlier_defaults, with_monitor_of_siblings


def folder_for(job: Job) -> RunFolder:
    folder, _ = choose_folder(job)
    if not folder.holds_run():
        return folder
    if not folder.saved_job().config.split.cross_validates:
        raise FeedlineError(
            f"{folder.path} holds a single run. Choose another hydra.run.dir for the folds."
        )
    if job.config.resume is None and (job.objects or job.sampler is not None):
        raise FeedlineError(
            f"{folder.path} already holds folds, and nothing tells whether these objects are the "
            f"same as theirs. Go on with them (resume={folder.quoted()}), or choose another "
            "hydra.run.dir."
        )
    return folder


def as_it_is_to_run(job: Job, folder: RunFolder) -> Job:
    """With the stored defaults or, for `resume=FOLDER`, the stored command and its changes."""
    if job.config.resume in (None, "auto"):
        if job.in_sweep or folder.holds_run():
            job = with_earlier_defaults(job, folder)
        if job.in_sweep:
            job = with_monitor_of_siblings(job, folder)
    else:
        saved = folder.saved_job()
        job = replace(
            job,
            config=resumed_config(job, saved, None),
            overrides=with_overrides(saved.overrides, job.overrides),
            yaml_keys=saved.yaml_keys,
            yaml_bases=saved.yaml_bases or frozenset(),
            is_from_record=True,
        )
    config = replace(job.config, resume=None)
    return replace(job, config=config, folder=folder.path, folds_folder=folder.path)


@contextmanager
def recording(job: Job, folder: RunFolder) -> Iterator[None]:
    """A command that fails before it has changed any fold leaves the old record as it was."""
    is_new, old_folds = not folder.holds_run(), _results_below(folder.path)
    old_record = {} if is_new else _record_of(folder.path)
    if is_new:
        folder.claim(job)
    else:
        folder.record_anew(job)
    try:
        yield
    except KeyboardInterrupt:
        log.info(f"Interrupted. To go on: {program()} resume={folder.quoted()}")
        raise
    except Exception as error:
        with suppress(OSError, FeedlineError):
            result = Result.read(folder.path) or Result(folder.path, "failed")
            if is_new and not job.in_sweep and not any(folder.path.glob("*/checkpoints")):
                _discard(folder, result)  # Nothing was trained, so there is nothing to keep.
            elif old_folds and old_folds == _results_below(folder.path):
                _put_back(old_record)
            else:
                replace(result, status="failed", error=str(error)).write()
        raise


def _results_below(folder: Path) -> list[Result | None]:
    return [Result.read_if_intact(file.parent) for file in sorted(folder.glob("*/result.json"))]


def _record_of(folder: Path) -> dict[Path, bytes]:
    files = [folder / "result.json", *first_start_folder(folder).glob("*.yaml")]
    return {file: file.read_bytes() for file in files if file.is_file()}


def _put_back(record: dict[Path, bytes]) -> None:
    for path, content in record.items():
        with replacing(path) as file:
            file.write(content)


def _discard(folder: RunFolder, result: Result) -> None:
    for name in result.folds:
        if RunFolder(folder.path / name).holds_run():
            shutil.rmtree(folder.path / name)
    (folder.path / "result.json").unlink(missing_ok=True)
    folder.discard()
