"""Images and their masks: in two folders, side by side, or in a list of pairs."""

from feedline import DatasetConfig, ImageFiles
from feedline.data.formats import holds_masks, mask_sources, write_masks

write_sample = write_masks


def recognises(config: DatasetConfig) -> bool:
    return holds_masks(config)


def sources(
    config: DatasetConfig,
    *,
    masks: str | None = None,
    classes: list[str] | None = None,
    root: str | None = None,
) -> dict[str, ImageFiles]:
    return mask_sources(config, masks=masks, classes=classes, root=root)
