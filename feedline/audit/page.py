"""The report as one HTML page that needs no other file."""

from feedline.audit.pictures import Picture, mask_colors, pictures_of
from feedline.audit.report import Report
from feedline.data.loading.data import Data
from feedline.reporting.pages import rendering
from feedline.reporting.pages.sections import Exhibits, sections_of
from feedline.tasks.review.audit import CLASSES, EXAMPLES

_GROUPS_SHOWN, _CLASSES_SHOWN, _IMAGES_OF_EACH = 24, 30, 6
_TEXTS_OF_EACH = 3
_LABEL_ISSUES_SHOWN, _OUTLIERS_SHOWN, _EXAMPLES_SHOWN = 48, 18, 24


def render(report: Report, title: str, data: Data | None, exhibits: Exhibits) -> str:
    shown = {
        "label_issues": (report.get("label_issues") or [])[:_LABEL_ISSUES_SHOWN],
        "outliers": (report.get("outliers") or [])[:_OUTLIERS_SHOWN],
    }
    tags = [tag for tag, _ in exhibits]
    if CLASSES in tags:
        shown["classes"] = []
    examples: dict[str, list[int]] = {}
    pictures: dict[int, Picture] = {}
    has_images = data is not None and any(model_input.has_pixels for model_input in data.inputs)
    if data and (has_images or report["texts"]):
        # Each text has examples in its own section.
        examples = _examples(data) if has_images and EXAMPLES not in tags else {}
        positions = {position for of_class in examples.values() for position in of_class}
        positions |= {sample["position"] for samples in shown.values() for sample in samples}
        pictures = pictures_of(data, positions | _shown_duplicates(report))
    return rendering.render(
        "audit/page.html",
        **(report | shown),
        title=title,
        sections=sections_of(exhibits),
        examples=examples,
        pictures=pictures,
        mask_colors=mask_colors(data) if data else {},
        most=_GROUPS_SHOWN,
        each=_TEXTS_OF_EACH if report.get("texts") else _IMAGES_OF_EACH,
    )


def _examples(data: Data) -> dict[str, list[int]]:
    """Training samples under a heading: the first of each class, or else some from all over."""
    positions = data.splits.positions["train"]
    if not (data.target and data.target.has_one_class):
        step = max(len(positions) // _EXAMPLES_SHOWN, 1)
        return {"": positions[::step][:_EXAMPLES_SHOWN].tolist()}
    labels = data.target.encode(data.splits.index.targets[positions])
    return {
        name: positions[labels == label][:_IMAGES_OF_EACH].tolist()
        for label, name in enumerate(data.classes[:_CLASSES_SHOWN])
    }


def _shown_duplicates(report: Report) -> set[int]:
    return {
        sample["id"]
        for duplicates in report["duplicates"].values()
        for group in duplicates["groups"][:_GROUPS_SHOWN]
        for sample in group["samples"][:_IMAGES_OF_EACH]
    }
