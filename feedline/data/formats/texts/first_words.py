"""Lines whose first word is their label: `DESC:manner How did ...`, or `1 a fine film`."""

import re
from collections.abc import Sequence

from feedline.data.formats.infer.prose import are_wordy
from feedline.data.formats.tables.columns.evidence import FEWEST_TO_JUDGE
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.texts.lines import LineTable

#: No sentence begins so, and a single line tells.
_TWO_LEVELS = re.compile(r"[A-Z]{2,}:[a-z]+")
_LIKE_A_LABEL = re.compile(
    r"[-+]?\d{1,4}|[A-Za-z]\w*([:_/]\w+)+|(?i:pos|neg|positive|negative|neutral|ham|spam)"
)
_NEARLY_ALL = 0.98
_LINES_FOR_EACH_LABEL = 4
#: A file that is sorted by its labels may begin with so many of one.
_FEWEST_OF_A_LONE_LABEL = 200


class FirstWordLines(LineTable):
    def __init__(self, file: TextFile, label: str, text: str) -> None:
        super().__init__(file, [label, text])
        self.notes = ["The first word of each line is its label."]

    def row(self, line: str, number: int) -> Sequence[str] | None:
        return split_first_word(line) if line.strip() else None


def split_first_word(line: str) -> tuple[str, str]:
    word, *rest = line.split(None, 1)
    return word, "".join(rest).strip()


def begin_with_labels(lines: Sequence[str], *, are_expected: bool = False) -> bool:
    """Prose may begin with few words too, such as What and How, so their form must tell as well.

    `are_expected` says that the training file has such labels, so that a few lines are enough.
    """
    rows = [split_first_word(line) for line in lines]
    if not rows or sum(_looks_labelled(*row) for row in rows) < _NEARLY_ALL * len(rows):
        return False
    labels, texts = {label for label, _ in rows}, [text for _, text in rows]
    if are_expected or all(map(_TWO_LEVELS.fullmatch, labels)):
        return any(texts)
    fewest = FEWEST_TO_JUDGE if len(labels) > 1 else _FEWEST_OF_A_LONE_LABEL
    are_few = len(rows) >= max(fewest, _LINES_FOR_EACH_LABEL * len(labels))
    # The rows of a table with blanks between its cells are all as long.
    lengths = {len(text.split()) for text in texts}
    return are_few and len(lengths) > 1 and are_wordy(texts)


def _looks_labelled(word: str, text: str) -> bool:
    """Its case may set a word apart: `SPORT a late goal`, or `sport A late goal`."""
    if _LIKE_A_LABEL.fullmatch(word):
        return True
    if len(word) < 2 or not word.replace("-", "").isalpha():
        return False
    return not text.isupper() if word.isupper() else word.islower() and _begins_a_sentence(text)


def _begins_a_sentence(text: str) -> bool:
    return text.lstrip("\"'`( ")[:1].isupper() or text[:1].isdigit()
