"""`trainer.profile`: a trace of a few steps, once the first slow ones are over."""

import warnings
from pathlib import Path

import torch.profiler

from feedline.runtime.terminal import log

_SKIPPED_STEPS, _TRACED_STEPS = 2, 10


class Profiler:
    def __init__(self, path: Path) -> None:
        self._path, self._steps = path, 0
        self._running: torch.profiler.profile | None = None

    def after_step(self) -> None:
        self._steps += 1
        if self._steps == _SKIPPED_STEPS:
            with warnings.catch_warnings(action="ignore"):
                self._running = torch.profiler.profile()
                self._running.start()
        elif self._steps == _SKIPPED_STEPS + _TRACED_STEPS:
            self.close()

    def close(self) -> None:
        if self._running:
            self._running.stop()
            self._running.export_chrome_trace(str(self._path))
            self._running = None
            log.info(f"The profiler's trace is {self._path}")
