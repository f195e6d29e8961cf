"""The dataset registry. A file in `datasets/` is imported as a submodule, so its classes pickle."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.config.validation import check_options
from feedline.data.source import Opened
from feedline.data.store.cache import sample_folder
from feedline.plugins.search import import_plugin

log = logging.getLogger(__name__)


def open_sources(config: DatasetConfig, *, use_cache: bool) -> Opened:
    plugin = import_plugin("datasets", config.format, "sources")
    options = check_options(plugin.sources, config.options, "dataset")
    code = hashlib.sha256(Path(str(plugin.__file__)).read_bytes()).hexdigest()
    if config.path is None and hasattr(plugin, "write_sample"):
        path = sample_folder(f"{config.format}-{code[:8]}", plugin.write_sample, keep=use_cache)
        log.info(
            f"No dataset.path was given, so this is a built-in sample, generated in {path}\n"
            f"To train on your own data: dataset={config.format} dataset.path=YOUR_DATA"
        )
        config = replace(config, path=str(path))
    return Opened(dict(plugin.sources(config, **options)), code, config)
