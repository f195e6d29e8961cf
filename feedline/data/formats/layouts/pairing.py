"""Finds each image's mask, by name: in a folder of masks, or beside the image."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from feedline.data.formats.images.names import mask_marks, one_form, part_of_path, without_roles
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.errors import FeedlineError

_MASK_SUFFIX = re.compile(r"(?i)[-_.](mask|seg|segmentation|label|labelids|gt|l)$")
_EXTENSION = re.compile(r"\.\w{3,4}$")
_LAST_WORD = re.compile(r"[-_. ][^\W\d_][^\W_]*$")
_PATHS_LOOKED_AT = 200


def sample_name(path: str) -> str:
    return path.rpartition(".")[0]


def by_name(named_paths: Iterable[tuple[str, str]], folder: object) -> dict[str, str]:
    path_of: dict[str, str] = {}
    for name, path in named_paths:
        earlier = path_of.setdefault(name, path)
        if earlier != path:
            raise FeedlineError(
                f"{earlier} and {path} in {folder} are both the sample {name}. Remove one."
            )
    return path_of


def masks_by_name(masks: Iterable[str], names: Collection[str], folder: object) -> dict[str, str]:
    """The masks `cat.png`, `cat_mask.png` and `cat.jpg.png` all belong to the image `cat`."""

    def image_name(mask: str) -> str:
        name = sample_name(mask)
        if name not in names:
            name = _MASK_SUFFIX.sub("", name)
        if name not in names:
            name = _EXTENSION.sub("", name)
        return name if name in names else sample_name(mask)

    return by_name(((image_name(mask), mask) for mask in masks), folder)


def with_looser_matches(mask_of: dict[str, str], names: Collection[str]) -> dict[str, str]:
    """The masks that are left over go to the images whose names are most like theirs."""
    matched = {name: mask for name, mask in mask_of.items() if name in names}
    spare = {mask: name for name, mask in mask_of.items() if name not in names}
    for cuts_a_word in (False, True):
        for key in (_in_any_role, _in_any_folder):
            if not spare or len(matched) == len(names):
                break
            mask_names = _without_usual_ending(spare) if cuts_a_word else _names_of(spare)
            name_of = _unique(key, {name: name for name in names})
            for mask_key, mask in _unique(key, mask_names).items():
                name = name_of.get(mask_key)
                if name is not None and name not in matched:
                    matched[name] = mask
                    del spare[mask]
    return {name: mask for mask, name in spare.items()} | matched


def masks_among(paths: Sequence[str] | PackedPaths) -> list[str]:
    """The files that their names call masks, if most of the others have one of them."""
    # The step is odd, since images and their masks often take turns.
    spread = range(0, len(paths), len(paths) // _PATHS_LOOKED_AT | 1)
    if not any(mask_marks(paths[position]) for position in spread):
        return []
    masks = _marked(list(paths))
    # JPEG is no format for masks, so these are photographs, such as of people in masks.
    keys = {_in_any_role(sample_name(mask)) for mask in masks if not _is_jpeg(mask)}
    images = set(paths) - set(masks)
    images = {path for path in images if part_of_path(path) in ("train", None)} or images
    paired = sum(_in_any_role(_EXTENSION.sub("", path)) in keys for path in images)
    return masks if 2 * paired > len(images) else []


def likeliest_masks(paths: Sequence[str]) -> list[str]:
    """Of files that are known to be images and masks: by their names, or else by their forms."""
    if masks := _marked(paths):
        return masks
    names = Counter(map(sample_name, paths))
    twins = [path for path in paths if names[sample_name(path)] > 1]
    if masks := [path for path in twins if path.lower().endswith(".png")]:
        return masks
    # Each of a.png's masks is a name with one more word, such as a_tumor.png.
    longer = [path for path in paths if _LAST_WORD.search(sample_name(path))]
    return [path for path in longer if _LAST_WORD.sub("", sample_name(path)) in names]


def _marked(paths: Sequence[str]) -> list[str]:
    marks = list(map(mask_marks, paths))
    fewest = min(marks, default=0)
    return [path for path, count in zip(paths, marks, strict=True) if count > fewest]


def _is_jpeg(path: str) -> bool:
    return path.lower().endswith((".jpg", ".jpeg"))


def _in_any_role(name: str) -> str:
    return without_roles(one_form(name))


def _in_any_folder(name: str) -> str:
    return f"{part_of_path(name)}/{_in_any_role(name.rpartition('/')[2])}"


def _names_of(masks: Iterable[str]) -> dict[str, str]:
    return {mask: sample_name(mask) for mask in masks}


def _without_usual_ending(masks: Iterable[str]) -> dict[str, str]:
    """The masks whose names have the commonest last word, each with its name less that word."""
    endings = {mask: _LAST_WORD.search(name) for mask, name in _names_of(masks).items()}
    counts = Counter(ending[0] for ending in endings.values() if ending)
    usual = max(counts, key=counts.__getitem__, default=None)
    return {mask: mask[: end.start()] for mask, end in endings.items() if end and end[0] == usual}


def _unique(key: Callable[[str], str], name_of: dict[str, str]) -> dict[str, str]:
    """Each item by the key of its name, where no other item has that key."""
    keys = {item: key(name) for item, name in name_of.items()}
    counts = Counter(keys.values())
    return {item_key: item for item, item_key in keys.items() if counts[item_key] == 1}
