"""All the checks, in the order in which one depends on another."""

from collections.abc import Iterator

from feedline.doctor.finding import Finding
from feedline.doctor.libraries import check_libraries
from feedline.errors import FeedlineError


def checkup(asked_device: str, asked_ranks: int | None) -> Iterator[Finding]:
    """Without `asked_ranks`, there is one for each GPU."""
    for finding in check_libraries():
        yield finding
        if finding.check == "Imports":
            return
    yield from _check_machine(asked_device, asked_ranks)


def _check_machine(asked_device: str, asked_ranks: int | None) -> Iterator[Finding]:
    # These need the libraries, which have only now been found to load.
    import torch

    from feedline.doctor import hardware
    from feedline.doctor.models import check_models
    from feedline.doctor.ranks import check_ranks
    from feedline.runtime.devices import choose_device

    gpus = torch.cuda.device_count() if asked_device in ("auto", "cuda") else 0
    yield from hardware.check_host(has_several_gpus=gpus > 1)
    if asked_device != "cpu":
        yield from hardware.check_driver()
    try:
        device = choose_device(asked_device)
    except FeedlineError as error:
        yield Finding("Device", f"{asked_device} cannot be used", "failed", str(error))
        return
    yield hardware.check_device(device)
    yield from check_models(device)
    if (ranks := asked_ranks or gpus) > 1:
        yield check_ranks(device, ranks)
