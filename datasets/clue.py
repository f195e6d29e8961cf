"""A classification task of the CLUE benchmark, as it is published: its folder, or one file."""

from collections.abc import Mapping

from feedline import DatasetConfig, StreamedSource
from feedline.data.formats import clue_sources, holds_clue


def recognises(config: DatasetConfig) -> bool:
    return holds_clue(config)


def sources(config: DatasetConfig) -> Mapping[str, StreamedSource]:
    return clue_sources(config)
