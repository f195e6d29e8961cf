"""Images with boxes or masks in COCO's JSON: the original layout, an export, or one file."""

from feedline import DatasetConfig, ImageFiles
from feedline.data.formats import coco_sources, holds_coco, write_coco

write_sample = write_coco


def recognises(config: DatasetConfig) -> bool:
    return holds_coco(config)


def sources(config: DatasetConfig, *, root: str | None = None) -> dict[str, ImageFiles]:
    return coco_sources(config, root=root)
