"""The one place that drives Hydra: overrides go in, checked jobs come out."""

import copy
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from feedline.config import groups
from feedline.config.overrides import key_of, parse, quote_overrides
from feedline.config.schema import Config, Count, Fraction, Whole, flatten
from feedline.config.validation import check_config, check_value
from feedline.errors import FeedlineError, listing, suggestion
from feedline.plugins.search import BUNDLED, folders
from feedline.runtime import machine

# Under a name of its own, another project's conf/config.yaml cannot hide the bundled one.
_PRIMARY = "feedline"
_SWEEP_KEYS = [
    ("sweeper", "n_trials", Count),
    ("sweeper", "n_jobs", Count),
    ("sweeper", "seed", Whole),
    ("sweeper", "keep", Fraction),
    ("launcher", "n_jobs", int),
]


@dataclass(frozen=True)
class Search:
    """A job's place in a Bayesian search."""

    folder: Path
    trial: int
    #: The best share of the trials goes on; 1 prunes none.
    keep: float


@dataclass(frozen=True)
class Job:
    """One run, as it was asked for."""

    config: Config
    overrides: list[str]
    choices: dict[str, str | None]
    folder: Path | None
    in_sweep: bool = False
    #: Objects that were handed over from Python, by their keys. The config has them too.
    objects: dict[str, Any] = field(default_factory=dict)
    sampler: Any = None
    search: Search | None = None
    #: How many jobs share this machine, and which of them this is.
    parallel: int = 1
    slot: int = 0


def compose(overrides: list[str]) -> Job:
    with _hydra(overrides) as hydra:
        composed = hydra.compose_config(_PRIMARY, overrides, RunMode.RUN)
        HydraConfig.instance().set_config(composed)
        return _job(composed, composed.hydra, composed.hydra.run.dir)


def sweep(
    overrides: list[str], choose_folder: Callable[[], Path], run: Callable[[Job], Any]
) -> tuple[Path, list[Any]]:
    """Run every job of a sweep. Gives the sweep's folder, and what each job returned."""
    with _hydra(overrides) as hydra:
        own = hydra.compose_config(_PRIMARY, overrides, RunMode.MULTIRUN).hydra
        named = own.sweep.dir
        for part, key, hint in _SWEEP_KEYS:
            if key in own[part]:
                check_value(hint, own[part][key], f"hydra.{part}.{key}")
        if own.launcher.get("n_jobs") == 0:
            raise FeedlineError("hydra.launcher.n_jobs=0 would run nothing. Give a count, or -1.")
        _check_each_value(overrides)
        folder = Path(named).expanduser() if named else choose_folder()

        def run_job(composed: DictConfig) -> Any:
            state = HydraConfig.get()
            return run(_in_sweep(_job(composed, state, state.runtime.output_dir), state, folder))

        varied = [key_of(item) for item in overrides if parse(item).is_sweep_override()]
        OmegaConf.register_new_resolver(
            "feedline_job_name", lambda _root_: _job_name(_root_, varied), replace=True
        )
        (folder_override,) = quote_overrides([f"hydra.sweep.dir={folder.as_posix()}"])
        batches = hydra.multirun(_PRIMARY, run_job, [*overrides, folder_override], False)
        return folder, [job.return_value for batch in batches for job in batch]


def _in_sweep(job: Job, hydra: Any, folder: Path) -> Job:
    search, parallel = None, 1
    if hydra.runtime.choices.get("hydra/sweeper") == "optuna":
        search = Search(
            folder, int(hydra.job.num), hydra.sweeper.keep if hydra.sweeper.prune else 1
        )
    if hydra.runtime.choices.get("hydra/launcher") == "joblib":
        parallel = hydra.launcher.n_jobs
        parallel = max(machine.cores() + 1 + parallel, 1) if parallel < 0 else parallel
    assert job.folder
    place = folder / job.folder.relative_to(os.path.abspath(folder))  # noqa: PTH100 (as Hydra does)
    return replace(job, folder=place, in_sweep=True, search=search, parallel=parallel)


def _check_each_value(overrides: list[str]) -> None:
    """Find a mistyped value before the jobs ahead of it have run."""
    parsed = [parse(item) for item in overrides]
    if any(item.is_interval_sweep() for item in parsed) and "hydra/sweeper" not in map(
        key_of, overrides
    ):
        raise FeedlineError("An interval can only be searched. Add hydra/sweeper=optuna")
    options = [
        [f"{item.get_key_element()}={value}" for value in _some_values(item)]
        if item.is_sweep_override()
        else [text]
        for item, text in zip(parsed, overrides, strict=True)
    ]
    for turn in range(max(map(len, options), default=0)):
        compose([values[min(turn, len(values) - 1)] for values in options])


def _some_values(override: Any) -> list[Any]:
    if override.is_interval_sweep():
        return [override.value().start, override.value().end]
    return list(islice(override.sweep_string_iterator(), 20))


def _job_name(root: DictConfig, varied: list[str]) -> str:
    """What sets a job apart, as a folder name that every system takes."""
    settings = [item.lstrip("+") for item in root.hydra.overrides.task if key_of(item) in varied]
    return (
        re.sub(r"[^\w.,=-]+", "_", ",".join(settings).replace("'", ""))[:100].strip("._") or "run"
    )


def _job(composed: DictConfig, hydra: Any, folder: str) -> Job:
    settings: Any = {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in composed.items()
        if key != "hydra"
    }
    choices = {group: hydra.runtime.choices.get(group) for group in groups.GROUPS}
    settings["dataset"]["format"] = settings["dataset"]["format"] or choices["dataset"]
    settings["model"]["family"] = settings["model"]["family"] or choices["model"]
    path = Path(folder).expanduser() if folder else None
    return Job(check_config(settings), list(hydra.overrides.task), choices, path)


@contextmanager
def _hydra(overrides: list[str]) -> Iterator[Hydra]:
    """A Hydra of our own, which leaves alone the one that the calling program may have."""
    version.setbase("1.3")
    ConfigStore.instance().store(_PRIMARY, OmegaConf.load(BUNDLED / "conf" / "config.yaml"))
    search_path = create_config_search_path(None)
    for folder in reversed(folders("conf")):
        if folder.is_dir():
            search_path.prepend("feedline", f"file://{folder}")
    hydra = Hydra("train", ConfigLoaderImpl(search_path))
    callers = copy.copy(HydraConfig.instance().cfg)
    try:
        yield hydra
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise FeedlineError(_explain(error, overrides) or _first_lines(error)) from None
    finally:
        HydraConfig.instance().cfg = callers


def _first_lines(error: Exception) -> str:
    return "\n".join(str(error).strip().split("\n\n")[0].splitlines()[:4])


def _explain(error: Exception, overrides: list[str]) -> str | None:
    """Name the override that Hydra refused, and the nearest one that it would take."""
    settings: Any = OmegaConf.to_container(OmegaConf.load(BUNDLED / "conf" / "config.yaml"))
    chosen = {key: name for item in settings.pop("defaults")[1:] for key, name in item.items()}
    for override in overrides:
        group = key_of(override)
        if group in groups.GROUPS and not override.startswith("~"):
            known = list(groups.choices(group))
            for name in override.partition("=")[2].split(","):
                if name not in [*known, "null"] and not name.endswith(")"):
                    hint = suggestion(name, known)
                    return f"Unknown {group} {name}.{hint} The choices are {listing(known, 30)}."
                chosen[group] = name
    if not (refused := re.search(r"Could not override '(.+?)'", str(error))) or refused[
        1
    ].startswith("hydra"):
        return None
    for group in set(groups.GROUPS) - {"experiment"}:
        settings[group] = settings.get(group, {}) | groups.keys_of(group, chosen[group])
    known = [key for key in flatten(settings) if not key.startswith("hydra.")]
    known += groups.GROUPS * ("." not in refused[1])
    return f"Unknown key {refused[1]}.{_where_it_belongs(refused[1], known)}"


def _where_it_belongs(key: str, known: list[str]) -> str:
    group, _, name = key.rpartition(".")
    if group in groups.GROUPS:
        owners = [
            choice for choice in groups.choices(group) if name in groups.keys_of(group, choice)
        ]
        if owners:
            return f" It comes with {' or '.join(f'{group}={owner}' for owner in owners)}."
    elsewhere = [other for other in known if other.rpartition(".")[2] == name]
    if elsewhere:
        return f" Did you mean {elsewhere[0]}?"
    return suggestion(key, known) or " --help lists the keys."
