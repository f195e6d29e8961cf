"""A folder of images for each class, or a folder of images with their labels in a file."""

from collections.abc import Mapping

from feedline import DatasetConfig, ImageFiles, StreamedSource
from feedline.data.formats import holds_class_folders, image_folder_sources, write_shapes

write_sample = write_shapes


def recognises(config: DatasetConfig) -> bool:
    return holds_class_folders(config)


def sources(config: DatasetConfig) -> Mapping[str, ImageFiles | StreamedSource]:
    return image_folder_sources(config)
