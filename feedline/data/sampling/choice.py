"""Chooses the sample view that the `dataset` keys ask for."""

from feedline.config.schema import DatasetConfig
from feedline.data.sampling.views import SampleView
from feedline.data.sampling.windows.multi_step import MultiStepView
from feedline.data.sampling.windows.sliding import WindowView


def view_for(config: DatasetConfig) -> SampleView:
    if config.window and config.steps:
        return MultiStepView(config.window, config.horizon, steps=config.steps)
    if config.window:
        return WindowView(config.window, config.horizon)
    return SampleView()
