"""What a run that has ended can tell its user to change."""

from typing import Any

from feedline.config.schema import Config
from feedline.data.fields.image.settings import SMALL, SPATIAL_TASKS
from feedline.data.loading.data import Data
from feedline.runtime import machine


def about_waiting(history: list[dict[str, Any]], data: Data) -> str:
    waited = sum(row["data_wait_seconds"] for row in history)
    total = sum(row["train_seconds"] for row in history)
    share = waited / max(total, 1e-9)
    line = f"Waited for data {share:.0%} of the training time."
    return line if share < 0.3 or total < 10 else f"{line} {_remedy(data)}"


def _remedy(data: Data) -> str:
    config, source, survey = data.config, data.supply.source, data.supply.survey
    could_be_stored = source.train.worth_storing and not source.runs_user_code
    if could_be_stored and not config.loader.uses_cache:
        return "loader.cache=auto would decode only once."
    if could_be_stored and data.supply.place and survey.stored < survey.count:
        return "With a larger loader.cache_limit, the store would hold all of the data."
    if source.runs_user_code and not source.is_indexed:
        return "The time goes into your own iterable, which no worker can share."
    if config.dataset.transform or config.augment.transform:
        return "Your transform runs on one image at a time; an augment preset is faster."
    if int(config.loader.num_workers) < machine.cores():
        return f"Try loader.num_workers={machine.cores()}."
    smaller = ", or a smaller dataset.image_size," * bool(source.layout.images)
    return f"Every core has a worker, so only more cores{smaller} would help."


def is_few_photos_from_scratch(data: Data, config: Config) -> bool:
    spec, model = data.spec, config.model
    is_photo = [one.kind for one in spec.inputs] == ["image"] and min(spec.shape[1:]) > SMALL
    is_new = not (model.weights or model.options.get("pretrained") or model.family == "python")
    return is_photo and is_new and spec.samples < 5000 and spec.task not in SPATIAL_TASKS
