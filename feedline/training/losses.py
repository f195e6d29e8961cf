"""Numbers on their way from the device to the log."""

import torch


class Readout:
    """The copy queues behind the steps so far. Read some steps later, it costs no wait."""

    def __init__(self, values: list[torch.Tensor]) -> None:
        stacked = torch.stack(values)
        self._values = stacked.to("cpu", non_blocking=stacked.is_cuda)
        self._arrival = torch.cuda.current_stream().record_event() if stacked.is_cuda else None

    @property
    def is_at_hand(self) -> bool:
        return self._arrival is None

    def read(self) -> list[float]:
        if self._arrival:
            self._arrival.synchronize()
        return self._values.tolist()
