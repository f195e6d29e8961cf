"""The images of each part, by the names of the folders that they lie in."""

from dataclasses import dataclass, field
from pathlib import Path

from feedline.data.formats.images.class_folders import list_images
from feedline.data.formats.images.names import is_image_name, is_mask_folder, stock_name
from feedline.data.formats.layouts.folders import holds_images
from feedline.data.formats.layouts.mask_folders import image_folder_in
from feedline.errors import listing
from feedline.files.listing import list_folder
from feedline.files.names.parts import part_in
from feedline.files.survey import subfolders
from feedline.files.system import is_folder

_MOST_WRAPPERS = 4
_DESCRIPTIONS = (".yaml", ".yml", ".data", ".names", "classes.txt", "train.txt")


@dataclass(frozen=True)
class FoundImages:
    #: The paths of each part's images. What is not divided is all `train`.
    parts: dict[str, list[str]]
    notes: list[str] = field(default_factory=list)


def images_by_folders(root: Path) -> FoundImages:
    """Such as train/images or images/train."""
    if not is_folder(root):
        return FoundImages({"train": [str(root)] if is_image_name(root.name) else []})
    contents = list_folder(root)
    loose = [str(root / name) for name in contents.files if is_image_name(name)]
    names = [name for name in contents.folders if holds_images(root / name)]
    part_of = _parts_of_folders(names, has_loose_images=bool(loose))
    parts: dict[str, list[str]] = {}
    for name, part in part_of.items():
        parts.setdefault(part, []).extend(images_in(root / name))
    others = [name for name in names if name not in part_of]
    if "train" in parts:
        return FoundImages(parts, _left_out(root, others, loose))

    # The training images are the rest, whose own folder may be divided further.
    inner = image_folder_in(root)
    if not (inner and inner.name in others):
        inner = root / others[0] if len(others) == 1 and not loose else None
    if inner is None:
        rest = [image for name in others for image in images_in(root / name)]
        return FoundImages(parts | {"train": loose + rest})
    inside = images_by_folders(inner)
    for part, images in inside.parts.items():
        parts.setdefault(part, []).extend(images)
    others.remove(inner.name)
    return FoundImages(parts, inside.notes + _left_out(root, others, loose))


def images_in(folder: Path) -> list[str]:
    """Where it has a folder such as `images`, the pictures in its other folders are no inputs."""
    image_folder = image_folder_in(folder)
    return list(
        list_images(image_folder if image_folder and holds_images(image_folder) else folder)
    )


def inside_wrappers(root: Path) -> Path:
    """An archive is often unpacked into a folder that holds nothing else, as VOCdevkit is."""
    for _ in range(_MOST_WRAPPERS):
        names = subfolders(root)
        if len(names) != 1 or is_usual_folder(names[0]) or _has_own_files(root):
            break
        root /= names[0]
    return root


def is_usual_folder(name: str) -> bool:
    """Whether it is named like a folder inside a data set, such as `images` or `valid`."""
    return bool(stock_name(name) or (name.startswith("obj_") and name.endswith("_data")))


def _has_own_files(folder: Path) -> bool:
    names = map(str.casefold, list_folder(folder).files)
    return any(is_image_name(name) or name.endswith(_DESCRIPTIONS) for name in names)


def _parts_of_folders(names: list[str], *, has_loose_images: bool) -> dict[str, str]:
    part_of = {}
    for name in names:
        stock = stock_name(name)
        if not is_mask_folder(name) and (part := stock.part if stock else part_in(name)):
            part_of[name] = part
    parts = set(part_of.values())
    if "train" in parts and len(parts) > 1:
        return part_of
    # Among other folders, train and test_tube are kinds of object.
    if "train" in parts and (has_loose_images or len(names) > len(part_of)):
        return {}
    return {name: part for name, part in part_of.items() if is_usual_folder(name)}


def _left_out(root: Path, folders: list[str], loose_images: list[str]) -> list[str]:
    names = [*folders, *(Path(image).name for image in loose_images)]
    return [f"Not read in {root}: {listing(names, 5)}."] if names else []
