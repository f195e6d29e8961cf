"""The keys that say where data lies, which may be URLs and archives."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.addresses import is_url
from feedline.config.schema import DatasetConfig, Trait
from feedline.config.traits import traits_by_name
from feedline.files.locating import content_of, is_archive, is_archive_name, located
from feedline.files.system import named_path
from feedline.plugins.search import import_plugin, is_bundled, plugin_files

_PATHS = ("path", "val_path", "test_path")


def reads_archive(format_name: str, path: Path) -> bool:
    """Whether the format wants the archive itself. A user's does, unless it says otherwise."""
    plugin = import_plugin("datasets", format_name, "sources")
    if hasattr(plugin, "reads_archive"):
        return bool(plugin.reads_archive(path))
    return not is_bundled(plugin_files("datasets")[format_name])


def _paths_in(config: DatasetConfig) -> dict[str, str]:
    values = {name: getattr(config, name) for name in _PATHS} | {
        name: value
        for name, value in config.options.items()
        if Trait.PATH in traits_by_name(f"dataset.{name}")
    }
    return {name: value for name, value in values.items() if isinstance(value, str)}


def name_hosts(config: DatasetConfig) -> None:
    """For a rank that gets its source from another, and so locates nothing by itself."""
    for text in _paths_in(config).values():
        named_path(text)


def located_dataset(config: DatasetConfig) -> DatasetConfig:
    """With paths for its URLs, and with what its archives hold, unless its format reads those."""
    paths = {}
    for name, text in _paths_in(config).items():
        if not (is_url(text) or any(map(is_archive_name, Path(text).parts))):
            continue
        path = located(text)
        is_unpacked = is_archive(path) and not reads_archive(config.format, path)
        content = content_of(path) if is_unpacked else path
        # The user's code may take an option's URL by itself, and `existing_path` takes one too.
        if name in _PATHS or content != path:
            paths[name] = str(content)
    options = {name: paths.get(name, value) for name, value in config.options.items()}
    shared: dict[str, Any] = {name: paths[name] for name in _PATHS if name in paths}
    return replace(config, options=options, **shared)
