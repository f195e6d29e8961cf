"""`python train.py` and `feedline train`."""

import yaml

from feedline.config.help import help_page
from feedline.config.overrides import quote_overrides
from feedline.config.schema import to_plain
from feedline.errors import FeedlineError
from feedline.runs.jobs import single_job


def run(arguments: list[str]) -> int:
    flags = [argument for argument in arguments if argument.startswith("-")]
    rest = [argument for argument in arguments if argument not in flags]
    if {"-h", "--help"} & set(flags):
        print(help_page(rest))
        return 0
    if unknown := set(flags) - {"-m", "--multirun", "--cfg", "--cfg=job", "-c", "--resolve"}:
        flag = unknown.pop()
        raise FeedlineError(
            f"Unknown flag {flag}. Settings are written key=value; --help lists them."
        )
    if {"--cfg", "--cfg=job", "-c"} & set(flags):
        job = single_job(quote_overrides([argument for argument in rest if argument != "job"]))
        print(yaml.safe_dump(to_plain(job.config), sort_keys=False, allow_unicode=True), end="")
        return 0
    if {"-m", "--multirun"} & set(flags):
        from feedline.sweeps.sweep import run_sweep

        return run_sweep(quote_overrides(rest, sweep=True))
    job = single_job(quote_overrides(rest))
    from feedline.training.run import run as train  # Only now is torch worth its two seconds.

    train(job)
    return 0
