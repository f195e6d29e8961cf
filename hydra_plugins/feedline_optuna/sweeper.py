"""`hydra/sweeper=optuna`. Every Hydra program imports this file, so the work is elsewhere."""

from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


class OptunaSweeper(Sweeper):
    def __init__(self, n_trials: int, n_jobs: int, seed: int, prune: bool, keep: float) -> None:
        self._settings = n_trials, n_jobs, seed

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.config, self.hydra_context = config, hydra_context
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> Any:
        from feedline.sweeps.search import search

        assert self.config
        folder = Path(self.config.hydra.sweep.dir)
        folder.mkdir(parents=True, exist_ok=True)
        returns = []

        def launch(overrides: list[list[str]], first: int) -> list[Any]:
            assert self.launcher
            self.validate_batch_is_legal(overrides)
            returns.append(self.launcher.launch(overrides, initial_job_idx=first))
            return [job.return_value for job in returns[-1]]

        search(arguments, folder, *self._settings, launch)
        return returns
