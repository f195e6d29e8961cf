"""`model.weights`: a new run that starts from another's weights."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from feedline.config import groups
from feedline.config.schema import Config, ModelConfig
from feedline.data.loading.context import SavedData
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError, listing
from feedline.nn.fusion.model import Fusion
from feedline.nn.heads import ModelParts
from feedline.nn.weights import Weights, load_weights
from feedline.plugins.guard import Consent
from feedline.plugins.references import is_placeholder
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.folds import members_of
from feedline.runs.format.checkpoint import Checkpoint
from feedline.runs.format.checkpoint_file import load_checkpoint_or_weights
from feedline.runs.trust import folder_around, guarded

log = logging.getLogger(__name__)


@contextmanager
def model_of_weights(config: Config, consent: Consent) -> Iterator[Config]:
    """With `model=auto`, the config with the model and the image size of the weights' run.

    That model is a stored setting, so it is to be built inside this block.
    """
    path = Path(config.model.weights or "").expanduser()
    loaded = _load(path) if config.model.weights and path.exists() else None
    if not isinstance(loaded, Checkpoint):
        yield config
        return
    config = _with_backbone_of(loaded.config.model, config)
    if config.model.family != "auto":
        yield replace(config, model=_as_first_built(loaded.config.model, config.model))
        return
    config = _with_model_of(loaded.config, config)
    with guarded(config, path if path.is_dir() else folder_around(path), consent):
        yield config


def _with_backbone_of(old: ModelConfig, config: Config) -> Config:
    if "backbone" in config.model.options:
        return config  # It is a key of the user's model.
    backbone = None if old.backbone == "auto" else old.backbone
    if config.model.backbone not in ("auto", backbone):
        raise FeedlineError(
            f"model.weights: {config.model.weights} has the backbone {backbone}, and not "
            f"{config.model.backbone}. Leave model.backbone out."
        )
    return replace(config, model=replace(config.model, backbone=backbone))


def _as_first_built(old: ModelConfig, model: ModelConfig) -> ModelConfig:
    """Weights from before a family gained keys fit only the defaults of that time."""
    if old.family != model.family or model.options.keys() <= old.options.keys():
        return model
    defaults = groups.keys_of("model", model.family)
    asked = {name: value for name, value in model.options.items() if value != defaults.get(name)}
    # Only numbers are taken over, since text in a stored run may name code.
    stored = {name: value for name, value in old.options.items() if not isinstance(value, str)}
    kept = {name: value for name, value in model.options.items() if name in old.options}
    return replace(model, options=kept | stored | asked)


def _with_model_of(old: Config, config: Config) -> Config:
    if is_placeholder(old.model.options.get("factory")):
        raise FeedlineError(
            f"model.weights: the model of {config.model.weights} was an object handed to "
            "feedline.train. Hand over one like it, or name it: model=python model.factory=..."
        )
    model = replace(config.model, family=old.model.family, options=old.model.options)
    dataset = config.dataset
    if dataset.image_size == "auto":
        dataset = replace(dataset, image_size=old.dataset.image_size)
    if dataset.channels == "auto":
        dataset = replace(dataset, channels=old.dataset.channels)
    return replace(config, model=model, dataset=dataset)


def _load(path: Path) -> Checkpoint | Weights | None:
    """Not a run's refit, which has learnt the samples that the new run may validate on."""
    if members := members_of(path):
        raise FeedlineError(
            f"model.weights: {path} holds folds. Name one run, such as {members[0]}"
        )
    return Checkpoints(path).load("best") if path.is_dir() else load_checkpoint_or_weights(path)


def start_from(path: Path, parts: ModelParts, data: Data) -> str:
    """Load the old weights, but for the head if the classes differ. Says what was done."""
    loaded = _load(path)
    if loaded is None:
        raise FeedlineError(f"model.weights: {path} holds no checkpoint or state dict.")
    needs_new_head = False
    if isinstance(loaded, Checkpoint):
        needs_new_head = loaded.data.spec.classes != data.spec.classes
        differences = _other_inputs(loaded.data, data)
        if isinstance(parts.model, Fusion):
            # Its head holds the vocabulary's weights, and which inputs the target depends on.
            has_other_target = loaded.data.target_name != data.saved().target_name
            needs_new_head = needs_new_head or has_other_target or bool(differences)
        else:
            for aspect in differences:
                log.warning(
                    f"model.weights: {path} was trained on other {aspect}, or on another order of "
                    "them, so its first layer starts out wrong."
                )
    old = loaded.weights if isinstance(loaded, Checkpoint) else loaded
    new, head_keys = parts.model.state_dict(), parts.head_keys()
    unfit = [key for key in new if key not in old or old[key].shape != new[key].shape]
    if unfit_outside_head := [key for key in unfit if key not in head_keys]:
        raise FeedlineError(
            f"model.weights: {path} is of another model. It lacks these, or has them in another "
            f"shape: {listing(unfit_outside_head, 4)}. Use the model and the image size that it "
            "was trained with."
        )
    fresh_keys = head_keys if unfit or needs_new_head else set()
    load_weights(parts.model, {key: new[key] if key in fresh_keys else old[key] for key in new})
    return f"weights from {path}, with a new head" if fresh_keys else f"weights from {path}"


def _other_inputs(old: SavedData, data: Data) -> list[str]:
    return [
        aspect
        for old_state, model_input in zip(old.input_states, data.inputs, strict=False)
        for aspect in model_input.differences_from(old_state)
    ]
