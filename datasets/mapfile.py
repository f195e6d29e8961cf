"""A list of images and their labels: lines of `path label`, a CSV, or a MindSpore manifest."""

from pathlib import Path
from typing import Literal

from feedline import DatasetConfig, ImageFiles
from feedline.data.formats import files_by_part, list_classes, map_file_sources, write_shapes

_SUFFIXES = (".txt", ".csv", ".manifest")


def sources(
    config: DatasetConfig,
    *,
    root: str | None = None,
    extension: str | None = None,
    header: Literal["auto"] | bool = "auto",
) -> dict[str, ImageFiles]:
    files = files_by_part(config.paths(), _SUFFIXES)
    return map_file_sources(files, config, root=root, extension=extension, header=header)


def write_sample(folder: Path) -> Path:
    images = list_classes(write_shapes(folder))
    lines = [
        f"{Path(path).relative_to(folder).as_posix()} {label}\n"
        for path, label in zip(images.paths, images.labels, strict=True)
    ]
    map_file = folder / "map.txt"
    map_file.write_text("".join(lines))
    return map_file
