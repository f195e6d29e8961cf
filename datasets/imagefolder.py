"""A folder of images for each class."""

from pathlib import Path

from feedline import DatasetConfig, FeedlineError, ImageFiles
from feedline.data.formats import (
    is_folder,
    list_classes,
    list_folder,
    list_images,
    real_path,
    write_shapes,
)

write_sample = write_shapes


def sources(config: DatasetConfig) -> dict[str, ImageFiles]:
    roots = config.paths()
    if not config.has_target:
        return {part: _unlabelled(root, roots["train"]) for part, root in roots.items()}
    listings = {}
    notes = {}
    for part, root in roots.items():
        _refuse_if_inside(root, roots["train"])
        # Kaggle's test folder has no classes, and is only for predicting.
        if part == "test" and not config.test_path and not list_folder(root).folders:
            notes["train"] = [f"{root} has no classes, and is not scored."]
        else:
            listings[part] = list_classes(root)
    return {
        part: ImageFiles(images.paths, images.labels, notes=images.notes + notes.get(part, []))
        for part, images in listings.items()
    }


def _unlabelled(root: Path, train_root: Path) -> ImageFiles:
    _refuse_if_inside(root, train_root)
    return ImageFiles(list_images(root) if is_folder(root) else [root], None)


def _refuse_if_inside(root: Path, train_root: Path) -> None:
    if real_path(train_root) in real_path(root).parents:
        raise FeedlineError(f"{root} lies inside the training data, {train_root}. Move it out.")
