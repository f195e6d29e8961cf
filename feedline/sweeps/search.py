"""Bayesian search with Optuna. The study is a file in the sweep's folder, so a search resumes."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from feedline.config.compose import Search
from feedline.config.overrides import key_of, parse
from feedline.errors import FeedlineError
from feedline.runs import code_record
from feedline.runs.result import Result
from feedline.runs.resume_config import SPEED_ONLY

try:
    import optuna
except ImportError:
    raise FeedlineError("hydra/sweeper=optuna needs an extra: pip install -e '.[search]'") from None

#: Given each trial's overrides and the first one's number, it runs them.
Launch = Callable[[list[list[str]], int], list[Result]]
_State = optuna.trial.TrialState


def search(
    arguments: list[str], folder: Path, trials: int, at_once: int, seed: int, launch: Launch
) -> list[Result]:
    parsed = {argument: parse(argument) for argument in arguments}
    fixed = [argument for argument, one in parsed.items() if not one.is_sweep_override()]
    space = {
        one.get_key_element(): _distribution(one)
        for one in parsed.values()
        if one.is_sweep_override()
    }
    if not space:
        raise FeedlineError(
            "There is nothing to search. Give a range, such as 'optimizer.lr=interval(1e-4,1e-1)'."
        )
    study = _study(folder)
    settings = sorted(
        one
        for one in arguments
        if not (SPEED_ONLY.fullmatch(key_of(one)) or one.startswith("hydra"))
    )
    earlier = (Result.read(file.parent) for file in folder.glob("*/result.json"))
    is_edited = any(code_record.edited(result.code) for result in earlier if result)
    if study.user_attrs.get("settings", settings) != settings or is_edited:
        raise FeedlineError(
            f"{folder} holds a search with other settings or code, whose scores would mislead "
            "this one. Choose another hydra.sweep.dir."
        )
    study.set_user_attr("settings", settings)
    results: list[Result] = []
    # Trials of an earlier start come by again: the finished are skipped, the others go on.
    for first in range(0, trials, at_once):
        batch = [
            _trial(study, number, space, seed)
            for number in range(first, min(first + at_once, trials))
        ]
        overrides = [
            [*fixed, *(f"{key}={_rounded(value)}" for key, value in one.items())] for one in batch
        ]
        for number, result in enumerate(launch(overrides, first), first):
            results.append(result)
            if result.status == "finished" and not result.samples["val"]:
                raise FeedlineError("A search needs validation scores. Set split.val above 0.")
            if result.status != "finished" or result.score is None:
                study.tell(number, state=_State.FAIL, skip_if_finished=True)
            elif result.ended_by == "pruning":
                study.tell(number, state=_State.PRUNED, skip_if_finished=True)
            else:
                study.tell(
                    number,
                    result.score * (1 if result.more_is_better else -1),
                    skip_if_finished=True,
                )
    return results


class Pruner:
    """Ends a trial that lags behind the earlier ones at the same validation."""

    def __init__(self, settings: Search) -> None:
        self._settings = settings

    def __call__(self, validation: int, score: float) -> bool:
        study = _study(self._settings.folder)
        study.pruner = optuna.pruners.PercentilePruner(
            self._settings.keep * 100, n_startup_trials=3
        )
        frozen = study.trials[self._settings.trial]
        if frozen.state.is_finished():
            return False
        trial = optuna.Trial(study, frozen._trial_id)
        with warnings.catch_warnings(action="ignore"):  # A resumed trial may report twice.
            trial.report(score, validation)
        return self._settings.keep < 1 and bool(trial.should_prune())


def _study(folder: Path) -> Any:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = f"sqlite:///{(folder / 'study.db').absolute().as_posix()}"
    return optuna.create_study(
        study_name="feedline", storage=storage, direction="maximize", load_if_exists=True
    )


def _trial(study: Any, number: int, space: dict[str, Any], seed: int) -> dict[str, Any]:
    # Seeded by the trial's number, so that a resumed search asks what an unbroken one would.
    study.sampler = optuna.samplers.TPESampler(
        seed=(seed * 100_003 + number) % 2**32, n_startup_trials=5
    )
    if number >= len(study.trials):
        return study.ask(space).params
    frozen = study.trials[number]
    if frozen.params.keys() == space.keys():
        return {key: frozen.params[key] for key in space}
    trial = optuna.Trial(study, frozen._trial_id)  # Killed while it was being drawn.
    return {key: trial._suggest(key, distribution) for key, distribution in space.items()}


def _distribution(override: Override) -> Any:
    sweep: Any = override.value()
    if not override.is_interval_sweep():
        return optuna.distributions.CategoricalDistribution(list(override.sweep_string_iterator()))
    is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
    kind = (
        optuna.distributions.IntDistribution if is_whole else optuna.distributions.FloatDistribution
    )
    try:
        return kind(sweep.start, sweep.end, log="log" in sweep.tags)
    except ValueError as error:
        raise FeedlineError(f"{override.input_line}: {error}") from None


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value
