"""Images with their boxes in Pascal VOC's XML files."""

from collections.abc import Mapping
from pathlib import Path

from feedline import DatasetConfig, ImageFiles
from feedline.data.formats import box_scenes, holds_voc, voc_sources


def recognises(config: DatasetConfig) -> bool:
    return holds_voc(config)


def sources(config: DatasetConfig) -> Mapping[str, ImageFiles]:
    return voc_sources(config)


def write_sample(folder: Path) -> Path:
    root = folder / "scenes"
    for name in ("JPEGImages", "Annotations"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for stem, image, boxes in box_scenes():
        image.save(root / "JPEGImages" / f"{stem}.png")
        lines = [f"  <size><width>{image.width}</width><height>{image.height}</height></size>"]
        # VOC counts pixels from 1.
        lines += [
            f"  <object><name>{name}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
            f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for name, left, top, right, bottom in boxes
        ]
        text = "\n".join(["<annotation>", *lines, "</annotation>\n"])
        (root / "Annotations" / f"{stem}.xml").write_text(text, "utf-8")
    return root
