"""A config as `.hydra/config.yaml` and checkpoints hold it.

Each group has its shared keys and its plug-in's options side by side. Where a name does not tell
which of the two it is, two more entries do: `plugin_keys` lists every option, and `engine_values`
has what the engine sees of each shared key that is also an option.
"""

import copy
from typing import Any

from feedline.config.clashes import clashes_in, engine_value
from feedline.config.schema import Config, to_plain
from feedline.config.traits import GROUPS_WITH_OPTIONS, SHARED_KEYS, option_keys
from feedline.config.validation import check_config
from feedline.errors import FeedlineError

#: The shared keys of format version 1, with the value that a stored config gets if it lacks one.
#: This never follows `conf/`. A key that is added later gives its `neutral` value in the schema.
VERSION_1_SETTINGS: dict[str, Any] = {
    "seed": 0,
    "resume": None,
    "dataset": {
        "format": "imagefolder",
        "path": None,
        "val_path": None,
        "test_path": None,
        "target": None,
        "drop": [],
        "task": "auto",
        "limit": None,
        "window": None,
        "horizon": 1,
        "image_size": "auto",
        "channels": "auto",
        "mean": None,
        "std": None,
        "transform": None,
        "flip_pairs": "auto",
        "ignore_index": "auto",
        "encoding": "utf-8",
        "on_error": "fail",
        "max_skipped": 0.05,
        "max_pixels": 250_000_000,
        "max_record_bytes": 268_435_456,
        "max_columns": 100_000,
        "max_categories": 1_000_000,
    },
    "split": {
        "val": 0.2,
        "seed": 0,
        "shuffle": True,
        "group": None,
        "time": None,
        "folds": None,
        "fold": 0,
    },
    "loader": {
        "batch_size": "auto",
        "num_workers": "auto",
        "shuffle": True,
        "drop_last": False,
        "pin_memory": "auto",
        "collate_fn": None,
        "cache": "auto",
        "cache_limit": None,
        "timeout": 600.0,
    },
    "augment": {
        "shift": "auto",
        "crop": "auto",
        "flip": "auto",
        "color": 0.0,
        "erase": 0.0,
        "mixup": 0.0,
        "cutmix": 0.0,
        "transform": None,
    },
    "model": {"family": "auto", "weights": None, "freeze": False, "unfreeze_after": None},
    "optimizer": {"name": "AdamW", "lr": "auto", "weight_decay": 0.01, "backbone_factor": 0.002},
    "scheduler": {"name": "onecycle", "warmup": 0.25},
    "trainer": {
        "max_epochs": "auto",
        "max_steps": None,
        "max_time": None,
        "steps_per_epoch": None,
        "val_every": None,
        "checkpoint_every": None,
        "checkpoint_minutes": 5.0,
        "log_every": 50,
        "accumulate": 1,
        "clip_grad_norm": None,
        "early_stopping": None,
        "loss": None,
        "label_smoothing": 0.0,
        "balance": "none",
        "average_weights": 0.0,
        "metrics": [],
        "monitor": None,
        "monitor_mode": "auto",
        "device": "auto",
        "devices": 1,
        "precision": "auto",
        "threads": "auto",
        "compile": False,
        "deterministic": False,
        "histograms": False,
        "profile": False,
    },
}
# In a config without `plugin_keys`, these names are options: it was stored before they were shared.
_ADDED_BESIDE_OPTIONS = [
    key
    for key, shared in SHARED_KEYS.items()
    if shared.is_added and key.partition(".")[0] in GROUPS_WITH_OPTIONS
]


def write_config(config: Config) -> dict[str, Any]:
    stored = to_plain(config)
    clashes = clashes_in(config)
    if clashes or _ADDED_BESIDE_OPTIONS:
        stored["plugin_keys"] = option_keys(config)
    if clashes:
        stored["engine_values"] = clashes
    return stored


def read_config(stored: dict[str, Any]) -> Config:
    """Today's defaults have no say in it, so it means what it meant when it was stored."""
    try:
        return _read_config(stored)
    except (TypeError, ValueError, LookupError, AttributeError):
        raise FeedlineError("The run's stored config is not as feedline writes it.") from None


def _read_config(stored: dict[str, Any]) -> Config:
    settings = dict(stored)
    settings.pop("trust", None)  # Only the user can give it, so a stored one counts for nothing.
    plugin_keys = settings.pop("plugin_keys", _ADDED_BESIDE_OPTIONS)
    engine_values = dict(settings.pop("engine_values", {}))
    for name, frozen in copy.deepcopy(VERSION_1_SETTINGS).items():
        value = settings.get(name, frozen)
        settings[name] = frozen | value if isinstance(frozen, dict) else value
    for key in plugin_keys:
        group, _, name = key.partition(".")
        if key in SHARED_KEYS and key not in engine_values and name in settings[group]:
            engine_values[key] = engine_value(key, settings[group][name])
    return check_config(settings, engine_values)
