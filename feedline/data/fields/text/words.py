"""Texts for people to read: excerpts, and the words that a reader would tell apart."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from feedline.data.fields.text.hashing import word_spans

Span = tuple[int, int]
_HAN, _HIRAGANA, _KATAKANA = "\u3400-\u9fff\U00020000-\U0003ffff", "\u3041-\u309f", "\u30a1-\u30ff"
_WORD = re.compile(f"[{_HAN}{_HIRAGANA}{_KATAKANA}]|[^\\s{_HAN}{_HIRAGANA}{_KATAKANA}]+")
_HAN_RUN = re.compile(f"[{_HAN}]{{2,}}")
#: No word ends inside one of these: a run of kana, "don't", or an emoji of several characters.
_UNBROKEN = re.compile(
    f"[{_HIRAGANA}]+|[{_KATAKANA}]+|[\U0001f1e6-\U0001f1ff]{{2}}"
    "|[a-zA-Z]['\u2019][a-zA-Z]|\\S(?:[\u200c\u200d]\\S|[\ufe0f\U0001f3fb-\U0001f3ff])+"
)


def excerpt(text: str, most: int) -> str:
    """On one line, and cut to this many characters."""
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1].rstrip()}…"


def normalised(text: str) -> str:
    """Without differences of case, of blanks, or of how a letter is encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def word_count(text: str) -> int:
    """What stands between blanks is a word, and so is each Chinese or Japanese character."""
    return len(text.split() if text.isascii() else _WORD.findall(text))


class WordFinder:
    """Chinese has no blanks, so two characters make a word if these texts repeat that pair."""

    def __init__(self, texts: Iterable[str]) -> None:
        runs = [run for text in texts for run in _HAN_RUN.findall(text)]
        self._characters = Counter("".join(runs))
        self._pairs = Counter(first + second for run in runs for first, second in pairwise(run))

    def spans(self, text: str) -> list[Span]:
        """Where each word starts and stops. A punctuation mark or an emoji is one too."""
        joints = {
            place
            for match in _UNBROKEN.finditer(text)
            for place in range(match.start() + 1, match.end())
        }
        for run in _HAN_RUN.finditer(text):
            joints.update(run.start() + place for place in self._joints(run[0]))
        spans: list[Span] = []
        for start, stop in word_spans(text):
            spans.append((spans.pop()[0] if start in joints else start, stop))
        return spans

    def _joints(self, run: str) -> list[int]:
        """The place of each pair's second character, for the best pairs that fit together."""
        best = [0.0, 0.0]  # For each length of the run's beginning, its best score.
        for first, second in pairwise(run):
            best.append(max(best[-1], best[-2] + self._bond(first, second)))
        joints, length = [], len(run)
        while length > 1:
            if best[length] > best[length - 1]:
                joints.append(length - 1)
                length -= 1
            length -= 1
        return joints

    def _bond(self, first: str, second: str) -> float:
        """A character that stands beside anything, as 的 does, binds none of its neighbours."""
        together = self._pairs[first + second]
        if together < 2:
            return 0
        return math.log(together) * together / (self._characters[first] + self._characters[second])
