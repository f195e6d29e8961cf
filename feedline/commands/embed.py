"""`feedline embed`: a vector for each input, from a run's model or from a pretrained one."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from feedline.commands.arguments import output_path, parse_options
from feedline.config.compose import compose
from feedline.config.job import Job
from feedline.config.overrides import key_of, quote_overrides
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.files.listing import existing_path
from feedline.inference.embed import Embeddings, embeddings_from_run, pretrained_embeddings
from feedline.inference.embedding_files import embedding_file
from feedline.inference.trained_run import TrainedRun
from feedline.plugins.guard import Consent
from feedline.runs.trust import consent_of, without_trust
from feedline.runtime.terminal import log
from feedline.training.run import load_without_training
from feedline.training.setup.pretrained import is_pretrained


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, ["input"], ["run", "output"])
    output = values.get("output") or "embeddings.parquet"
    file = embedding_file(Path(output).expanduser())
    source = existing_path(values["input"], "input")
    if file.path.exists() and file.path.samefile(source):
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
    if "augment" not in map(key_of, overrides):
        overrides = ["augment=none", *overrides]
    job = compose(quote_overrides([*overrides, f"dataset.path={source}"]))
    if not is_pretrained(job.config.model):
        raise FeedlineError(
            "run= is missing. Name a run, or else a pretrained model: experiment=finetune, or "
            "model=timm model.name=resnet18.a1_in1k"
        )
    with _load(job, consent_of(job, trusts_all=trusts_all)) as data:
        yield from pretrained_embeddings(data)


def _load(job: Job, consent: Consent) -> Data:
    """As for training, so that a run finds the same features. If the labels do not allow that,
    or there are none, they are left alone."""
    config = replace(job.config, resume=None)
    with suppress(FeedlineError):
        return load_without_training(replace(job, config=config), consent)
    config = replace(config, dataset=replace(config.dataset, target="none"))
    return load_without_training(replace(job, config=config), consent)
