"""What a run that has ended can tell its user to change."""

from feedline.config.schema import ModelConfig
from feedline.data.fields.image.augmentation.defaults import THUMBNAIL_SIDE
from feedline.data.loading.data import Data
from feedline.runs.progress import MetricsRow
from feedline.runtime import machine

_LONG_WAIT_SHARE = 0.3
_SHORT_RUN_SECONDS = 10
_FEW_PHOTOS = 5000


def after_a_run(history: list[MetricsRow], data: Data, model: ModelConfig) -> list[str]:
    lines = [about_validation(data), about_waiting(history, data)]
    if is_few_photos_from_scratch(data, model):
        lines.append(
            "With so few photos, a pretrained model does far better: add experiment=finetune"
        )
    return [line for line in lines if line]


def about_waiting(history: list[MetricsRow], data: Data) -> str:
    waited = sum(row["data_wait_seconds"] for row in history)
    total = sum(row["train_seconds"] for row in history)
    share = waited / max(total, 1e-9)
    line = f"Waited for data {share:.0%} of the training time."
    if share < _LONG_WAIT_SHARE or total < _SHORT_RUN_SECONDS:
        return line
    return f"{line} {_remedy(data)}"


def _remedy(data: Data) -> str:
    config, source = data.config, data.source
    if source.could_be_stored and not config.loader.uses_cache:
        return "loader.cache=auto would decode only once."
    if data.access.scan.wanted_store and data.access.scan.stored < data.splits.index.count:
        return "With a larger loader.cache_limit, the store would hold all of the data."
    if source.runs_user_code and not source.is_indexed:
        return "The time goes into your own iterable, which no worker can share."
    if config.dataset.transform or config.augment.transform:
        return "Your transform runs on one image at a time; an augment preset is faster."
    if int(config.loader.num_workers) < machine.cores():
        return f"Try loader.num_workers={machine.cores()}."
    if source.layout.has_images:
        return (
            "Every core has a worker, so only more cores, or a smaller dataset.image_size, "
            "would help."
        )
    return "Every core has a worker, so only more cores would help."


def about_validation(data: Data) -> str | None:
    if len(data.val) or not data.spec.is_table:
        return None
    return (
        "No validation chose the length of this run, or calibrated it. trainer.refit=true with "
        "the default split.val does, and then trains on all rows."
    )


def is_few_photos_from_scratch(data: Data, model: ModelConfig) -> bool:
    spec = data.spec
    are_photos = data.is_one_image and min(spec.shape[1:]) > THUMBNAIL_SIDE
    may_be_pretrained = model.weights or model.options.get("pretrained") or model.family == "python"
    # The bundled pretrained models give one answer for the whole image.
    if may_be_pretrained or spec.outputs_per != "sample":
        return False
    return are_photos and spec.samples < _FEW_PHOTOS
