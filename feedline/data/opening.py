"""Opens the data with the file in `datasets/` that the config names."""

import logging
from dataclasses import replace

from feedline.cache import sample_folder
from feedline.config.schema import DatasetConfig
from feedline.config.sources.locations import located_dataset
from feedline.config.validation import check_options
from feedline.data.source import OpenedFormat
from feedline.files.system import opening
from feedline.plugins.search import import_plugin, source_digest

log = logging.getLogger(__name__)


def open_format(config: DatasetConfig, *, use_cache: bool) -> OpenedFormat:
    plugin = import_plugin("datasets", config.format, "sources")
    digest = source_digest(plugin)
    if config.path is None and hasattr(plugin, "write_sample"):
        path = sample_folder(f"{config.format}-{digest[:8]}", plugin.write_sample, keep=use_cache)
        log.info(
            f"No dataset.path was given, so this is a built-in sample, generated in {path}\n"
            f"To train on your own data: dataset={config.format} dataset.path=YOUR_DATA"
        )
        config = replace(config, path=str(path))
    with opening(uses_cache=use_cache, cache_limit=config.cache_limit):
        config = located_dataset(config)
        options = check_options(plugin.sources, config.options, "dataset")
        return OpenedFormat(dict(plugin.sources(config, **options)), digest, config)
