"""Reads a page as a browser would, and catches what a run hands to its report."""

import base64
import io
from contextlib import contextmanager
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import pytest
from PIL import Image

from feedline.reporting.report import MainReport, Review, RunState

_ENDS_A_CELL = ("td", "th", "tr", "table", "tbody")


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.source = Path(folder, "report.html").read_text("utf-8")
        self.tags, self.rows, self.links, self.pictures, self._words = [], [], [], [], []
        self._is_in_cell = False
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append(tag)
        self._words.append(" ")
        if tag == "tr":
            self.rows.append([])
        if tag in _ENDS_A_CELL:
            self._is_in_cell = tag in ("td", "th")
            if self._is_in_cell:
                self.rows[-1].append("")
        if tag == "small" and self._is_in_cell:
            self.rows[-1][-1] += " "
        if tag == "a":
            self.links.append(unquote(attributes["href"]).removeprefix("./"))
        if tag == "img":
            kind, _, content = attributes["src"].partition(";base64,")
            assert kind.startswith("data:image/")
            self.pictures.append(Image.open(io.BytesIO(base64.b64decode(content))))

    def handle_endtag(self, tag):
        self._is_in_cell &= tag != "table"

    def handle_data(self, data):
        self._words.append(data)
        if self._is_in_cell:
            self.rows[-1][-1] += data.strip()

    @property
    def text(self):
        return " ".join("".join(self._words).split())

    def rows_from(self, first_cell):
        return [row[1:] for row in self.rows if row[0] == first_cell]


@dataclass
class Ending:
    run: RunState
    review: Review


@contextmanager
def endings(before=lambda ending: None):
    """What each run in the block hands to its report. `before` is called while its data is open."""
    found, real = [], MainReport.finish

    def finish(self, result, review):
        found.append(Ending(self._run, review))
        before(found[-1])
        real(self, result, review)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MainReport, "finish", finish)
        yield found
