"""What `feedline.train` gives: a result that can predict and evaluate."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from torch import nn

from feedline.config.job import Job
from feedline.config.schema import Config
from feedline.inference.trained_run import TrainedRun
from feedline.plugins.references import is_placeholder
from feedline.runs.format.result import Result
from feedline.runs.resume_config import with_settings
from feedline.runtime.terminal import terminal_output
from feedline.training.setup.snapshot import restored

if TYPE_CHECKING:
    import pandas as pd

#: The keys of the objects that predicting or scoring needs, beside the model.
_NEEDED_OBJECTS = ("trainer.loss", "trainer.metrics", "loader.collate_fn")


@dataclass(frozen=True)
class _Call:
    """What `feedline.train` was given, and the run's folder does not hold."""

    #: They count as consent to the code that they name.
    overrides: Sequence[str] = ()
    objects: dict[str, Any] = field(default_factory=dict)
    has_users_model: bool = False
    #: The run's folder is relative to this.
    working_directory: Path = Path()

    def __reduce__(self) -> tuple[Any, ...]:
        """The objects stay behind, since a lambda cannot be pickled."""
        return _Call, (self.overrides, {}, self.has_users_model, self.working_directory)


class LiveResult(Result):
    """Each call reads the run's folder anew, so it gives the numbers that `load_run` would."""

    _call = _Call()

    @classmethod
    def of(cls, result: Result, job: Job, trusts_all: bool) -> Self:
        live = cls(**vars(result))
        live._call = _Call(
            overrides=[*job.overrides, f"trust={trusts_all}"],
            objects={key: job.objects[key] for key in _NEEDED_OBJECTS if key in job.objects},
            has_users_model="model.factory" in job.objects,
            working_directory=Path.cwd(),
        )
        return live

    def predict(self, inputs: Any, overrides: Sequence[str] = (), **options: Any) -> "pd.DataFrame":
        """As `load_run(result.folder).predict`."""
        with self._loaded() as run:
            return run.predict(inputs, overrides, **options)

    def evaluate(self, inputs: Any, overrides: Sequence[str] = ()) -> dict[str, float]:
        """As `load_run(result.folder).evaluate`, also with a loss and metrics that were objects."""
        with self._loaded() as run:
            return run.evaluate(inputs, overrides)

    @contextmanager
    def _loaded(self) -> Iterator[TrainedRun]:
        call = self._call
        folder = call.working_directory / self.folder
        model: nn.Module | None = self.model if call.has_users_model else None
        with ExitStack() as stack:
            if model is not None:
                # It gets the run's weights, but the user may have trained it further.
                stack.enter_context(restored(model))
                stack.callback(model.to, next(model.parameters()).device)
            with terminal_output():
                run = _RunWithObjects(folder if folder.exists() else self.folder, model, call)
            yield run


class _RunWithObjects(TrainedRun):
    """A stored config has only a placeholder for each object that was handed over."""

    def __init__(self, folder: Path, model: nn.Module | None, call: _Call) -> None:
        super().__init__(folder, model, call.overrides)
        self._objects = call.objects

    def _prepared(self, inputs: Any, config: Config, *arguments: Any) -> Any:
        objects = dict(self._objects)
        if given := objects.get("trainer.metrics"):
            # Names among those that were given keep their places.
            unnamed = (metric for metric in given if not isinstance(metric, str))
            objects["trainer.metrics"] = [
                next(unnamed) if is_placeholder(metric) else metric
                for metric in config.trainer.metrics
            ]
        return super()._prepared(inputs, with_settings(config, objects, check=False), *arguments)
