"""A sweep under torchrun. Rank 0 chooses the jobs and keeps the records, and all ranks train."""

import gc
import traceback
from collections.abc import Callable
from typing import TypeVar

from feedline.config.job import Job
from feedline.config.overrides import key_of, value_of
from feedline.errors import FeedlineError
from feedline.plugins.guard import Consent
from feedline.runs.format.result import Result
from feedline.runtime.terminal import log
from feedline.sweeps.stored_jobs import Train

Outcome = TypeVar("Outcome")


def sweep_on_ranks(
    overrides: list[str], drive: Callable[[Train], Outcome], train: Train
) -> Outcome:
    """`drive` runs the whole sweep with the given way to train a job. All ranks get its outcome."""
    # It imports torch, which a mistyped key in a plain sweep should not have to wait for.
    from feedline.runtime.distributed.ranks import process_group

    for override in overrides:
        if key_of(override) == "hydra/launcher" and value_of(override) != "basic":
            raise FeedlineError(
                f"{override} starts processes of its own, which cannot join torchrun's. "
                "Leave torchrun out, and set trainer.devices."
            )
    with process_group() as ranks:

        def share(order: tuple[Job, Consent] | None = None) -> tuple[Job, Consent] | None:
            """Rank 0's next job, on every rank. None ends the sweep."""
            return ranks.from_main(lambda: order)

        def train_together(job: Job, consent: Consent) -> Result:
            share((job, consent))
            return train(job, consent)

        def drive_to_end() -> Outcome:
            try:
                outcome = drive(train_together)
            except FeedlineError:
                share(None)
                raise
            share(None)
            return outcome

        while not ranks.is_main and (order := share()):
            try:
                train(*order)
            except Exception as error:
                log.error(error if isinstance(error, FeedlineError) else traceback.format_exc())
            # A failed job's connections close only when its model is freed. Rank 0 waits for that.
            gc.collect()
        return ranks.from_main(drive_to_end)
