"""Texts: class folders of .txt files, or lines of `label<TAB>text`, `__label__x text` or text."""

from collections.abc import Mapping
from typing import Literal

from feedline import Auto, DatasetConfig, IndexedSource, StreamedSource
from feedline.data.formats import holds_texts, text_sources, write_requests

write_sample = write_requests


def recognises(config: DatasetConfig) -> bool:
    return holds_texts(config)


def sources(
    config: DatasetConfig,
    *,
    layout: Literal["auto", "files", "tabs", "fasttext", "plain"] = "auto",
    header: Auto | bool = "auto",
) -> Mapping[str, IndexedSource | StreamedSource]:
    return text_sources(config, layout=layout, header=header)
