"""`feedline embed`: a vector for each input, from a run's model or from a pretrained one."""

import logging
import os
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from feedline.commands.arguments import output_path, parse_options
from feedline.config.compose import compose
from feedline.config.job import Job
from feedline.config.overrides import key_of, quote_overrides
from feedline.data.loading.data import Data
from feedline.data.opening import open_format
from feedline.errors import FeedlineError
from feedline.files.listing import existing_path
from feedline.files.locating import located, unpacked
from feedline.files.system import is_folder
from feedline.inference.embed import Embeddings, embeddings_from_run, pretrained_embeddings
from feedline.inference.embedding_files import embedding_file
from feedline.inference.trained_run import TrainedRun
from feedline.runs.trust import consent_of, without_trust
from feedline.runtime.terminal import log, terminal_output
from feedline.training.run import load_without_training
from feedline.training.setup.pretrained import is_pretrained


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, ["input"], ["run", "output"])
    output = values.get("output") or "embeddings.parquet"
    file = embedding_file(Path(output).expanduser())
    source = existing_path(values["input"], "input")
    if file.path.exists() and source.exists() and file.path.samefile(source):
        raise FeedlineError(f"output={output} is the input. Name another file.")
    output_path(output)
    file.check_may_be_replaced()
    if values.get("run"):
        trained = TrainedRun(values["run"], overrides=overrides)
        blocks = embeddings_from_run(trained, values["input"], overrides)
    else:
        blocks = _from_pretrained_model(values["input"], overrides)
    with closing(blocks):
        log.info(file.write(blocks))
    return 0


def _from_pretrained_model(source: str, overrides: list[str]) -> Generator[Embeddings, None, None]:
    overrides, trusts_all = without_trust(overrides)
    keys = set(map(key_of, overrides))
    overrides = [*([] if "augment" in keys else ["augment=none"]), *overrides]
    overrides.append(f"dataset.path={source}")
    without_labels = overrides if "dataset.target" in keys else [*overrides, "dataset.target=none"]
    with _load(overrides, without_labels, trusts_all=trusts_all) as data:
        yield from pretrained_embeddings(data)


def _load(overrides: list[str], without_labels: list[str], *, trusts_all: bool) -> Data:
    """As for training if possible, so that a run finds the same features.

    The labels are left alone if they would stop training, or if some files have none.
    """
    with suppress(FeedlineError):
        with terminal_output(logging.ERROR):
            job = _job(overrides)
            has_all_files = _files_without_labels(without_labels) <= _files_of(job)
        if has_all_files:
            return load_without_training(job, consent_of(job, trusts_all=trusts_all))
    job = _job(without_labels)
    return load_without_training(job, consent_of(job, trusts_all=trusts_all))


def _job(overrides: list[str]) -> Job:
    job = compose(quote_overrides(overrides))
    if not is_pretrained(job.config.model):
        raise FeedlineError(
            "run= is missing. Name a run, or else a pretrained model: experiment=finetune, or "
            "model=timm model.name=resnet18.a1_in1k"
        )
    return replace(job, config=replace(job.config, resume=None))


def _files_without_labels(overrides: list[str]) -> set[str]:
    """Those in the folder. A list or a table says by itself which files are meant."""
    with suppress(FeedlineError):
        job = _job(overrides)
        if is_folder(unpacked(located(str(job.config.dataset.path)))):
            return _files_of(job)
    return set()


def _files_of(job: Job) -> set[str]:
    parts = open_format(job.config.dataset, use_cache=False).parts.values()
    return {os.path.abspath(os.fsdecode(file)) for part in parts for file in part.files}  # noqa: PTH100
