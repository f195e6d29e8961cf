"""Whether an encoder that knows only English will do for some texts."""

import json
import re
import unicodedata
from collections.abc import Container, Sequence
from itertools import groupby

from feedline.data.fields.text.tokens import Pretrained

_MOST_TEXTS, _MOST_CHARACTERS = 1000, 1000
#: Frequent in English, and rare in the other languages that are written in Latin letters.
_COMMON_WORD = re.compile(
    "the|and|you|that|this|with|have|what|your|are|not|for|from|they|but|how|can|it|my|is|of|to"
    "|i|u|ur|was|will|would|when|where|why|there|been|just|get|got"
)
_LEAST_COMMON_SHARE = 0.15
#: An English vocabulary also has the short words of other languages, such as "der" and "les".
_SHORTEST_TELLING_WORD = 4
_LEAST_KNOWN_SHARE = 0.5
#: Slang, names and typing errors make a few English texts look foreign.
_MOST_FOREIGN_SHARE = 0.15


def is_english(texts: Sequence[str], english: Pretrained) -> bool:
    """By how many words are common ones, and how many the uncased `english` takes whole."""
    vocabulary = json.loads(english.definition)["model"]["vocab"]
    spread = texts[:: len(texts) // _MOST_TEXTS + 1]
    foreign = total = 0.0
    for text in spread:
        words = _words_in(text[:_MOST_CHARACTERS])
        # A longer text is better evidence, but one long text must not outvote many short ones.
        weight = sum(map(len, words)) ** 0.5
        total += weight
        foreign += weight * _looks_foreign(words, vocabulary)
    return foreign <= _MOST_FOREIGN_SHARE * total


def _words_in(text: str) -> list[str]:
    """Links and users' names are in no language."""
    prose = [part for part in text.lower().split() if not part.startswith(("http", "www.", "@"))]
    runs = groupby(unicodedata.normalize("NFKC", " ".join(prose)), str.isalpha)
    return ["".join(letters) for are_letters, letters in runs if are_letters]


def _looks_foreign(words: list[str], vocabulary: Container[str]) -> bool:
    letters = "".join(words)
    in_other_scripts = sum("LATIN" not in unicodedata.name(letter, "") for letter in letters)
    if in_other_scripts > len(letters) / 4:
        return True
    telling = [word for word in words if len(word) >= _SHORTEST_TELLING_WORD]
    if not telling:
        return False
    common_share = sum(bool(_COMMON_WORD.fullmatch(word)) for word in words) / len(words)
    known_share = sum(word in vocabulary for word in telling) / len(telling)
    return common_share < _LEAST_COMMON_SHARE and known_share < _LEAST_KNOWN_SHARE
