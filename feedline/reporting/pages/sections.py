"""Arranges a review's exhibits in the sections of a page."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from feedline.data.loading.data import Data
from feedline.reporting.pages.probabilities import Rates, probability_charts, rates_of
from feedline.reporting.pages.rendering import going_on_without
from feedline.reporting.tables import class_table
from feedline.tasks.base import Task
from feedline.tasks.review import Charts, ClassScores, Confusion, Curve, Exhibit, Samples, Table
from feedline.tasks.scoring.evaluator import Evaluation

#: Each with its tag.
Exhibits = list[tuple[str, Exhibit]]
_PROBABILITIES = "Probabilities"
_MOST_NARROW_CLASSES = 10


@dataclass(frozen=True)
class Section:
    title: str
    #: The macro in exhibits.html that draws the content.
    macro: str
    content: Any
    note: str = ""

    @property
    def is_narrow(self) -> bool:
        """Whether half of the page's width will do."""
        if isinstance(self.content, Confusion):
            return len(self.content.names) <= _MOST_NARROW_CLASSES
        if self.macro == "charts":
            # A chart along time is the better the wider it is.
            return len(self.content) == 1 and not self.content[0].x_labels
        return isinstance(self.content, Table)


def gather_exhibits(
    task: Task, evaluation: Evaluation, data: Data, per_class: ClassScores
) -> Exhibits:
    """If the task's review fails, what it has given until then is kept."""
    exhibits: Exhibits = []
    with going_on_without("A part of the review"):
        if per_class:
            exhibits.append(("val/classes", class_table(per_class)))
        for tag, exhibit in task.review(evaluation, data):
            if not isinstance(exhibit, Exhibit):
                raise TypeError(f"{tag} is of type {type(exhibit).__name__}, not text or a picture")
            exhibits.append((tag, exhibit))
    return exhibits


def sections_of(exhibits: Iterable[tuple[str, Exhibit]]) -> list[Section]:
    """In the order of the review. All curves share two charts, at the place of the first."""
    sections: dict[object, Section] = {}
    by_class: dict[str, Rates] = {}
    for number, (tag, exhibit) in enumerate(exhibits):
        if isinstance(exhibit, Curve):
            if not exhibit.is_negative and (rates := rates_of(exhibit)):
                by_class[tag.removeprefix("pr/")] = rates
                sections.setdefault(_PROBABILITIES, Section(_PROBABILITIES, "charts", []))
        elif isinstance(exhibit, Charts):
            empty = Section(exhibit.title, "charts", [], exhibit.note)
            sections.setdefault(exhibit.title, empty).content.extend(exhibit.charts)
        else:
            sections[number] = _section(tag.removeprefix("val/").replace("_", " "), exhibit)
    if by_class:
        section = sections[_PROBABILITIES]
        charts = [*probability_charts(by_class), *section.content]
        sections[_PROBABILITIES] = replace(section, content=charts)
    return list(sections.values())


def _section(title: str, exhibit: str | Image.Image | Table | Confusion | Samples) -> Section:
    match exhibit:
        case Table():
            return Section(exhibit.title, "table", exhibit, exhibit.note)
        case Confusion():
            return Section("Confusion matrix", "confusion", exhibit, exhibit.note)
        case Samples(has_texts=True):
            return Section(exhibit.title, "passages", exhibit, exhibit.note)
        case Samples(samples=samples, has_pictures=False) if samples:
            return Section(exhibit.title, "rows", exhibit, exhibit.note)
        case Samples():
            return Section(exhibit.title, "gallery", exhibit, exhibit.note)
    title = title[:1].upper() + title[1:]
    return Section(title, "text" if isinstance(exhibit, str) else "picture", exhibit)
