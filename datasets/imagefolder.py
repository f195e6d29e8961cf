"""A folder of images for each class."""

from feedline import DatasetConfig, FeedlineError, ImageFiles
from feedline.data.formats.images.class_folders import images_below, list_classes
from feedline.data.formats.sample_data import write_shapes
from feedline.files.listing import entries, is_folder

write_sample = write_shapes


def sources(config: DatasetConfig) -> dict[str, ImageFiles]:
    found: dict[str, ImageFiles] = {}
    paths = config.paths()
    for part, root in paths.items():
        if paths["train"].resolve() in root.resolve().parents:
            raise FeedlineError(
                f"{root} lies inside the training data, {paths['train']}. Move it out."
            )
        if not config.has_target:
            found[part] = ImageFiles(images_below(root) if root.is_dir() else [root], None)
        elif part == "test" and not config.test_path and not any(map(is_folder, entries(root))):
            found["train"].notes = [
                *found["train"].notes,
                f"{root} has no classes, and is not scored.",
            ]
        else:
            listed = list_classes(root)
            found[part] = ImageFiles(listed.paths, listed.labels, notes=listed.notes)
    return found
