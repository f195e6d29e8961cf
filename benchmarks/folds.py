"""How much choosing each fold's epoch on that fold flatters a cross-validation: `make quality`."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

import feedline
from feedline.runs.format.result import Result

_TABLES, _ROWS, _COLUMNS = 10, 150, 6
_RECIPES = {
    "The defaults": [],
    "The best of 20 epochs by accuracy": ["trainer.monitor=accuracy", "trainer.max_epochs=20"],
}


def folds(work: Path) -> None:
    """The labels are noise, so no honest estimate is better than 0.5 and 0.693."""
    logging.disable(logging.WARNING)
    for number, (title, recipe) in enumerate(_RECIPES.items()):
        scores = pd.DataFrame(
            _on_noise(seed, recipe, work / f"{number}-{seed}") for seed in range(_TABLES)
        )
        print(f"{title}\n{scores.agg(['mean', 'sem']).round(3).to_string()}")
    logging.disable(logging.NOTSET)


def _on_noise(seed: int, recipe: list[str], folder: Path) -> dict[str, float | None]:
    random = np.random.default_rng(seed)
    inputs = pd.DataFrame(random.normal(size=(_ROWS, _COLUMNS))).add_prefix("noise_")
    table = inputs.assign(label=random.permutation(["a", "b"] * (_ROWS // 2)))
    overrides = [*recipe, "split.folds=5", "split.fold=all", f"hydra.run.dir={folder}"]
    result = feedline.train(overrides, dataset=table)
    of_folds = filter(None, (Result.read(folder / name) for name in result.folds))
    chosen = pd.DataFrame(fold.metrics for fold in of_folds).mean()
    names = ("val_accuracy", "oof_accuracy", "val_log_loss", "oof_log_loss")
    return {name: (dict(chosen) | result.metrics)[name] for name in names}
