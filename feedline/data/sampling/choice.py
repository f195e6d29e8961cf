"""Chooses the sample view that the `dataset` keys, or the source, ask for."""

from feedline.config.schema import DatasetConfig
from feedline.data.formats.graphs.source import GraphSource
from feedline.data.sampling.neighbourhoods import NeighbourhoodView
from feedline.data.sampling.views import SampleView
from feedline.data.sampling.windows.multi_step import MultiStepView
from feedline.data.sampling.windows.sliding import WindowView
from feedline.data.source import Source


def view_for(config: DatasetConfig, source: Source | None = None) -> SampleView:
    if isinstance(source, GraphSource) and source.graph_field.has_node_samples:
        return NeighbourhoodView(source.graph, source.graph_field.neighbours)
    if config.window and config.steps:
        return MultiStepView(config.window, config.horizon, steps=config.steps)
    if config.window:
        return WindowView(config.window, config.horizon)
    return SampleView()
