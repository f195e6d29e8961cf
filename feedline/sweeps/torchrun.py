"""A sweep under torchrun. Rank 0 chooses the jobs and keeps the records, and all ranks train."""

import gc
import traceback
from collections.abc import Callable

from feedline.config.job import Job
from feedline.config.overrides import key_of, value_of
from feedline.errors import FeedlineError
from feedline.plugins.guard import Consent
from feedline.runs.format.result import Result
from feedline.runtime.terminal import log

#: Trains one job of a sweep.
Train = Callable[[Job, Consent], Result]


def sweep_on_ranks(overrides: list[str], drive: Callable[[Train], int], train: Train) -> int:
    """`drive` runs the whole sweep with the given way to train a job, and gives the exit status."""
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

        if ranks.is_main:
            status = drive(train_together)
            share(None)
            return status
        while order := share():
            try:
                train(*order)
            except Exception as error:
                log.error(error if isinstance(error, FeedlineError) else traceback.format_exc())
            # A failed job's connections close only when its model is freed. Rank 0 waits for that.
            gc.collect()
        return 0
