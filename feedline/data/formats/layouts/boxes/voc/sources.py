"""Pascal VOC files as sources."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.box_markers import voc_years
from feedline.data.formats.layouts.boxes.label_files import LabelFiles, LabelFormat
from feedline.data.formats.layouts.boxes.parts import Part, labelled_parts, unlabelled_sources
from feedline.data.formats.layouts.boxes.recognition import is_open_to_boxes, some_labels
from feedline.data.formats.layouts.boxes.source import BoxedImages
from feedline.data.formats.layouts.boxes.voc.image_sets import voc_images
from feedline.data.formats.layouts.boxes.voc.xml_file import (
    XmlParser,
    image_named_in,
    name_of,
    objects_in,
    read_root,
)
from feedline.data.targets.stored import class_order
from feedline.errors import DamagedSample
from feedline.files.listing import data_path
from feedline.files.system import read_ahead

_FOLDERS = (
    *("annotations", "annotation", "annots", "annot", "anns", "ann"),
    *("xmls", "xml", "labels", "label"),
)


def holds_voc(config: DatasetConfig) -> bool:
    """Whether some images at the path have an XML file, and nothing else labels them."""
    root = data_path(config.path)
    has_labels = any("<annotation" in text for text in some_labels(root, _format(config)))
    return (has_labels or bool(voc_years(root))) and is_open_to_boxes(config)


def voc_sources(config: DatasetConfig) -> Mapping[str, ImageFiles]:
    if not config.has_target:
        return unlabelled_sources(config, voc_images)
    parts, notes = labelled_parts(config, voc_images, _format(config))
    classes = _class_names(parts.values(), config)
    parser = XmlParser(config, {name: label for label, name in enumerate(classes)})
    return {
        name: BoxedImages(
            part.images,
            LabelFiles(part.labels, parser),
            classes=classes,
            class_ids=range(1, len(classes) + 1),
            label_files=part.labels,
            notes=notes,
        )
        for name, part in parts.items()
    }


def _format(config: DatasetConfig) -> LabelFormat:
    return LabelFormat(".xml", _FOLDERS, partial(image_named_in, config))


def _class_names(parts: Iterable[Part], config: DatasetConfig) -> list[str]:
    """No file lists them, so this reads every label file. The scan reports the damaged ones."""
    found: set[str] = set()
    for part in parts:
        for path in read_ahead(filter(None, part.labels)):
            with suppress(DamagedSample):
                found.update(map(name_of, objects_in(read_root(path, config))))
    names = sorted(found - {""})
    return [names[place] for place in class_order(names)]
