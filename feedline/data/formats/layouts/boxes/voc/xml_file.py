"""One image's XML file."""

import math
import re
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.formats.layouts.boxes.label_files import marked_encoding, read_bytes
from feedline.data.targets.boxes.annotation import Annotation
from feedline.errors import DamagedSample, printable

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>]*>")
_UNDECODED = "\ufffd"


@dataclass(frozen=True)
class XmlParser:
    config: DatasetConfig
    #: The label of each class name.
    labels: dict[str, int]

    def __call__(self, path: str) -> Annotation:
        root = read_root(path, self.config)
        corners, labels, are_difficult = [], [], []
        for number, element in enumerate(objects_in(root), 1):
            try:
                labels.append(self._label(name_of(element)))
                corners.append(_corners(element))
            except DamagedSample as error:
                raise DamagedSample(f"{path}, object {number}: {error}") from None
            difficult = element.findtext("difficult", "").strip().casefold()
            are_difficult.append(difficult in ("1", "1.0", "true", "yes"))
        return Annotation(
            np.array(corners, float).reshape(-1, 4),
            np.array(labels, np.int64),
            np.array(are_difficult, bool),
            _size(root),
        )

    def _label(self, name: str) -> int:
        if not name:
            raise DamagedSample("it has no <name>.")
        if _UNDECODED in name:
            raise DamagedSample(
                f"its name is not in {self.config.encoding}. Give the files' encoding, such as "
                "dataset.encoding=gbk or dataset.encoding=cp1252."
            )
        if name not in self.labels:
            raise DamagedSample("the file has changed since the data was opened.")
        return self.labels[name]


def read_root(path: str, config: DatasetConfig) -> ElementTree.Element:
    """The <annotation> element. An empty file gives one without any object."""
    # Blanks before the declaration are common, though XML forbids them.
    text = _DECLARATION.sub(r"\1", _decoded(read_bytes(path, config), config.encoding))
    if not text.strip():
        return ElementTree.Element("annotation")
    if "<!ENTITY" in text:
        raise DamagedSample(f"{path} defines XML entities, which are never expanded. Remove them.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        problem = ErrorString(error.code)
        raise DamagedSample(f"{path}, line {error.position[0]}: broken XML: {problem}.") from None
    if root.tag.casefold() != "annotation":
        raise DamagedSample(
            f"{path} is no Pascal VOC file: it starts with <{root.tag[:60]}>, not <annotation>."
        )
    return root


def objects_in(root: ElementTree.Element) -> list[ElementTree.Element]:
    """What is nested in an object, such as a person's head, is no object."""
    holders = [root, *root.findall("objects")]
    return [element for holder in holders for element in holder.findall("object")]


def name_of(element: ElementTree.Element) -> str:
    return " ".join(element.findtext("name", "").split())


def image_named_in(config: DatasetConfig, path: str) -> str | None:
    try:
        name = read_root(path, config).findtext("filename", "")
    except DamagedSample:
        return None
    return re.split(r"[/\\]", name.strip())[-1]


def _decoded(content: bytes, usual_encoding: str) -> str:
    """What cannot be decoded is replaced, since it is mostly in <path>, which is not read."""
    encoding = marked_encoding(content)
    if not encoding and (declared := _DECLARED_ENCODING.match(content)):
        name = declared[1].decode()
        # Many programs declare a UTF, whatever they write.
        encoding = None if name.casefold().startswith("utf") else name
    try:
        return content.decode(encoding or usual_encoding, "replace")
    except (LookupError, UnicodeError):
        return content.decode(usual_encoding, "replace")


def _corners(element: ElementTree.Element) -> list[float]:
    box = element.find("bndbox")
    if box is None:
        raise DamagedSample("it has no <bndbox>.")
    corners = []
    for tag in _CORNERS:
        text = box.findtext(tag, "")
        if (number := _number(text)) is None:
            raise DamagedSample(f"<{tag}> needs a number, but has '{printable(text[:40])}'.")
        corners.append(number)
    left, top, right, bottom = corners
    if max(corners) <= 1 and not all(corner.is_integer() for corner in corners):
        raise DamagedSample("its corners are shares of the image, but Pascal VOC has pixels.")
    return [_edge_before(left), _edge_before(top), right, bottom]


def _edge_before(pixel: float) -> float:
    """The first pixel is number 1, but many files call it 0."""
    return max(pixel - 1, 0) if pixel >= 0 else pixel - 1


def _size(root: ElementTree.Element) -> tuple[int, int] | None:
    size = root.find("size")
    if size is None:
        return None
    height, width = (round(_number(size.findtext(tag, "")) or 0) for tag in ("height", "width"))
    return (height, width) if height > 0 and width > 0 else None


def _number(text: str) -> float | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
