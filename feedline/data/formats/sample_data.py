"""The small data sets that a run without `dataset.path` generates and then reads like any other."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_SHAPES = ("circle", "cross", "square", "triangle")
_SIDE = 32


def write_shapes(folder: Path) -> Path:
    """Class folders of coloured shapes."""
    random = np.random.default_rng(0)
    for shape in _SHAPES:
        (folder / "shapes" / shape).mkdir(parents=True, exist_ok=True)
        for number in range(250):
            _draw(shape, random)[0].save(folder / "shapes" / shape / f"{number:03}.png")
    return folder / "shapes"


def write_masks(folder: Path) -> Path:
    """The same shapes, each with a mask that says which it is."""
    random, root = np.random.default_rng(0), folder / "masked"
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for number in range(600):
        image, outline = _draw(_SHAPES[number % 4], random)
        image.save(root / "images" / f"{number:03}.png")
        mask = np.asarray(outline).astype(np.uint8) * (number % 4 + 1)
        Image.fromarray(mask).save(root / "masks" / f"{number:03}.png")
    (root / "classes.txt").write_text("\n".join(["background", *_SHAPES]))
    return root


def _draw(shape: str, random: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    image = Image.fromarray(random.integers(0, 70, (_SIDE, _SIDE, 3), np.uint8))
    outline, color = Image.new("1", image.size), tuple(random.integers(120, 256, 3).tolist())
    pen = ImageDraw.Draw(outline)
    radius = int(random.integers(7, 12))
    x, y = (_SIDE // 2 + random.integers(-4, 5, 2)).tolist()
    left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
    if shape == "circle":
        pen.ellipse((left, top, right, bottom), 1)
    elif shape == "square":
        pen.rectangle((left, top, right, bottom), 1)
    elif shape == "triangle":
        pen.polygon([(x, top), (right, bottom), (left, bottom)], 1)
    else:
        pen.line((left, y, right, y), 1, 4)
        pen.line((x, top, x, bottom), 1, 4)
    image.paste(color, mask=outline)
    return image, outline


def write_churn(folder: Path) -> Path:
    """Made-up subscribers: numbers with gaps, categories, an id, and whether they left."""
    random, path = np.random.default_rng(0), folder / "churn.csv"
    contracts = {"monthly": 1.5, "one year": -0.5, "two years": -2.0}
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["customer_id", "months", "fee", "support_calls", "contract", "Churn"])
        for number in range(2000):
            months, fee, calls = (
                random.integers(1, 72),
                random.uniform(20, 120),
                random.poisson(1.5),
            )
            contract = str(random.choice(list(contracts)))
            risk = contracts[contract] - 0.05 * months + 0.03 * (fee - 70) + 0.6 * calls
            left = "Yes" if risk + random.normal(0, 0.6) > 0 else "No"
            shown_fee = "" if random.random() < 0.02 else f"{fee:.2f}"
            writer.writerow([f"C{number:05}", months, shown_fee, calls, contract, left])
    return path
