"""Bayesian search with Optuna. The study is a file in the sweep's folder, so a search resumes."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from feedline.config.job import Search
from feedline.config.overrides import key_of, parse
from feedline.config.traits import is_speed_only
from feedline.errors import FeedlineError
from feedline.runs import code_record
from feedline.runs.format.result import Result
from feedline.runtime.terminal import log
from feedline.sweeps.study import JOURNAL, StoredStudy

#: Given each trial's overrides and the first one's number, it runs them.
Launch = Callable[[list[list[str]], int], list[Result]]
Distribution = CategoricalDistribution | FloatDistribution | IntDistribution
#: The distribution of each searched key.
Space = dict[str, Distribution]


def search(
    arguments: list[str], folder: Path, trials: int, at_once: int, seed: int, launch: Launch
) -> list[Result]:
    finished = [result for result in _results_in(folder) if result.status == "finished"]
    validation_sets = {result.folder: result.validation_set for result in finished}
    results = []
    for result in _run_trials(arguments, folder, trials, at_once, seed, launch):
        earlier_set = validation_sets.get(result.folder, result.validation_set)
        if result.status == "finished" and result.validation_set != earlier_set:
            log.warning("The data has changed, so the search forgets its scores and starts over.")
            StoredStudy(folder).forget()
            return list(_run_trials(arguments, folder, trials, at_once, seed, launch))
        results.append(result)
    return results


def _run_trials(
    arguments: list[str], folder: Path, trials: int, at_once: int, seed: int, launch: Launch
) -> Iterator[Result]:
    stored = StoredStudy(folder)
    _record_settings(stored.study, arguments, folder)
    fixed, space = _fixed_and_searched(_with_folds_together(arguments, stored.study))
    # Trials of an earlier start come by again: the finished are skipped, the others go on.
    for first in range(0, trials, at_once):
        numbers = range(first, min(first + at_once, trials))
        batch = [fixed + _as_overrides(_draw(stored, number, space, seed)) for number in numbers]
        for number, result in zip(numbers, launch(batch, first), strict=True):
            _tell(stored.study, number, result)
            yield result


def _with_folds_together(arguments: list[str], study: optuna.Study) -> list[str]:
    """`split.fold=0,1,2` is no choice to make: each trial trains all of those folds."""
    if any("split.fold" in trial.params for trial in study.trials):
        log.warning(
            "This search began by drawing one fold for each trial, and goes on so. In a new "
            "hydra.sweep.dir, each trial is scored on all folds."
        )
        return arguments
    joined = []
    for argument in arguments:
        override = parse(argument)
        if key_of(argument) == "split.fold" and override.is_discrete_sweep():
            argument = f"split.fold=[{','.join(override.sweep_string_iterator())}]"
        joined.append(argument)
    return joined


def _results_in(folder: Path) -> list[Result]:
    results = (Result.read_if_intact(file.parent) for file in folder.glob("*/result.json"))
    return [result for result in results if result]


class Pruner:
    """Ends a trial that lags behind the earlier ones at the same validation."""

    def __init__(self, settings: Search) -> None:
        self._settings = settings

    @cached_property
    def _stored(self) -> StoredStudy:
        """It is opened by the process that reports, which for `trainer.devices` is another one."""
        stored = StoredStudy(self._settings.folder)
        stored.study.pruner = optuna.pruners.PercentilePruner(
            self._settings.keep * 100, n_startup_trials=3
        )
        return stored

    def __call__(self, validation: int, score: float) -> bool:
        number = self._settings.trial
        if self._stored.study.get_trials(deepcopy=False)[number].state.is_finished():
            return False
        trial = self._stored.running_trial(number)
        with warnings.catch_warnings(action="ignore"):  # A resumed trial may report twice.
            trial.report(score, validation)
        return self._settings.keep < 1 and bool(trial.should_prune())


def _fixed_and_searched(arguments: list[str]) -> tuple[list[str], Space]:
    fixed = []
    space = {}
    for argument in dict.fromkeys(arguments):
        override = parse(argument)
        if override.is_sweep_override():
            space[override.get_key_element()] = _distribution(override)
        else:
            fixed.append(argument)
    if not space:
        raise FeedlineError(
            "There is nothing to search. Give a range, such as 'optimizer.lr=interval(1e-4,1e-1)'."
        )
    return fixed, space


def _distribution(override: Override) -> Distribution:
    interval = override.value()
    if not isinstance(interval, IntervalSweep):
        return CategoricalDistribution(list(override.sweep_string_iterator()))
    start, end = interval.start, interval.end
    assert start is not None and end is not None
    is_log = "log" in interval.tags
    try:
        if isinstance(start, int) and isinstance(end, int):
            return IntDistribution(start, end, log=is_log)
        return FloatDistribution(start, end, log=is_log)
    except ValueError as error:
        raise FeedlineError(f"{override.input_line}: {error}") from None


def _record_settings(study: optuna.Study, arguments: list[str], folder: Path) -> None:
    """Refuses a study that was begun with other settings or code."""
    settings = sorted(
        argument
        for argument in arguments
        if not is_speed_only(key_of(argument)) and not argument.startswith("hydra")
    )
    is_edited = any(code_record.edited(result.code) for result in _results_in(folder))
    if is_edited or study.user_attrs.get("settings", settings) != settings:
        raise FeedlineError(
            f"{folder} holds a search with other settings or code, whose scores would mislead "
            "this one. Choose another hydra.sweep.dir."
        )
    study.set_user_attr("settings", settings)


def _draw(stored: StoredStudy, number: int, space: Space, seed: int) -> dict[str, object]:
    """A trial's values: new ones, or those that an earlier start drew for it."""
    study = stored.study
    # The seed follows the trial's number, so that a resumed search asks what an unbroken one would.
    study.sampler = optuna.samplers.TPESampler(
        seed=(seed * 100_003 + number) % 2**32, n_startup_trials=5
    )
    if number >= len(study.trials):
        return _suggest_all(study.ask(), space)
    stored_trial = study.trials[number]
    # These values become overrides, which are the user's word, so they must be the user's choices.
    for key, value in stored_trial.params.items():
        if key in space and not _is_in(space[key], value):
            raise FeedlineError(
                f"{JOURNAL} has {key}={value!r} for trial {number}, which this search does not "
                "offer. Choose another hydra.sweep.dir."
            )
    if stored_trial.params.keys() == space.keys():
        return {key: stored_trial.params[key] for key in space}
    # The search was killed while it drew this trial, so some of its values are missing.
    return _suggest_all(stored.running_trial(number), space)


def _suggest_all(trial: optuna.Trial, space: Space) -> dict[str, object]:
    """A value that the trial has already stays."""
    values: dict[str, object] = {}
    for key, choice in space.items():
        if isinstance(choice, CategoricalDistribution):
            values[key] = trial.suggest_categorical(key, choice.choices)
        elif isinstance(choice, IntDistribution):
            values[key] = trial.suggest_int(key, choice.low, choice.high, log=choice.log)
        else:
            values[key] = trial.suggest_float(key, choice.low, choice.high, log=choice.log)
    return values


def _is_in(distribution: Distribution, value: object) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return isinstance(value, int | float)


def _as_overrides(values: dict[str, object]) -> list[str]:
    overrides = []
    for key, value in values.items():
        if isinstance(value, float):
            # Three digits keep the folder's name and the table readable.
            value = float(f"{value:.3g}")
        overrides.append(f"{key}={value}")
    return overrides


def _tell(study: optuna.Study, number: int, result: Result) -> None:
    if result.status == "interrupted":
        return  # It ran out of time, and goes on when the search is repeated.
    if result.status == "finished" and not result.samples["val"]:
        raise FeedlineError("A search needs validation scores. Set split.val above 0.")
    if result.status != "finished" or result.score is None:
        study.tell(number, state=TrialState.FAIL, skip_if_finished=True)
    elif result.ended_by == "pruning":
        study.tell(number, state=TrialState.PRUNED, skip_if_finished=True)
    else:
        # The study always maximises.
        score = result.score if result.more_is_better else -result.score
        study.tell(number, score, skip_if_finished=True)
