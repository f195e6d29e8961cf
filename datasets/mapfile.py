"""A list of images and their labels: lines of `path label`, a table, JSON or a manifest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from feedline import DatasetConfig, ImageFiles, StreamedSource
from feedline.data.formats import holds_image_list, image_list_sources, list_classes, write_shapes


def recognises(config: DatasetConfig) -> bool:
    return holds_image_list(config)


def sources(
    config: DatasetConfig,
    *,
    root: str | None = None,
    extension: str | None = None,
    header: Literal["auto"] | bool = "auto",
    decimal: Literal["auto", "point", "comma"] = "auto",
    day_first: Literal["auto"] | bool = "auto",
    missing: list[str] | None = None,
    numeric: list[str] | None = None,
    categorical: list[str] | None = None,
) -> Mapping[str, ImageFiles | StreamedSource]:
    """The last five keys are for further columns. The table reader takes them from `config`."""
    return image_list_sources(config, root=root, extension=extension, header=header)


def write_sample(folder: Path) -> Path:
    images = list_classes(write_shapes(folder))
    lines = [
        f"{Path(path).relative_to(folder).as_posix()} {label}\n"
        for path, label in zip(images.paths, images.labels, strict=True)
    ]
    map_file = folder / "map.txt"
    map_file.write_text("".join(lines), "utf-8")
    return map_file
