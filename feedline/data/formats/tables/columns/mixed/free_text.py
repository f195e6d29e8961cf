"""Tells free text from categories, ids and codes, in any script."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.tables.cells import are_matching
from feedline.data.formats.tables.columns.evidence import FEWEST_TO_JUDGE, likely_kind
from feedline.data.formats.tables.columns.kinds import CategoryColumn
from feedline.data.formats.tables.columns.profile import Profile

_TEXTS_LOOKED_AT = 500
_CHARACTERS_LOOKED_AT = 400
#: The scripts that put no blanks between words, each with the characters in a usual word.
_UNSPACED_SCRIPTS = {
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}]": 2,
    r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Javanese}\p{Tai_Tham}]": 4,
}
# Amharic may be written with a mark of its own in the place of blanks.
_BLANK = r"[\s\p{Z}\x{1361}]"
_WORD = r" \p{P}*\p{L}"
_CODES = (
    r"^\w+://\S*$",  # A URL.
    r"^(\.{0,2}/|~/|[A-Za-z]:\\|\\\\)[^/\\]+[/\\]",  # A path.
    r"^[^,!?]*[\p{L}\p{N})]\.(?:[a-z][a-z\d]{2,3}|gz|pt|JPE?G|PNG|PDF)$",  # A file's name.
    r"^[A-Z\d _./:#-]{0,20}\d[A-Z\d _./:#-]{0,20}$",  # A serial number, or a number plate.
    r"^(?i:[\da-f]{2,}[ :-])+(?i:[\da-f]{2,})$",  # A hash in groups.
    r"^\w{3},? \w{2,3} \w{2,3} .*\d:\d\d",  # A time, as logs write it.
    r"^\([A-Z]* *\(.*\) *\)$|^\((?:ROOT)? \(",  # A parse tree.
)
_TEXT_NAME = re.compile(
    r"(?i)(.*[\W_])?(text|sentence|question|query|title|headline|review|comment|message|tweet"
    r"|description|summary|abstract|caption|body|content|premise|hypothesis|passage)s?[ _]?[\dab]?"
)
#: The mean number of words from which cells are more than a name, a phrase, and a sentence.
_WORDS_IN_A_NAME, _WORDS_IN_A_PHRASE, _WORDS_IN_A_SENTENCE = 1.8, 2.5, 4
#: No one keeps a list of this many sentences to choose from.
_MOST_PHRASES = 100
#: Nor of this many, if most of them are chosen only once.
_MOST_RARE_PHRASES = 30
#: Fewer different cells say nothing by how often they repeat.
_FEWEST_DIFFERENT = 8


def holds_text(name: str, profile: Profile) -> bool:
    """The more often a column's cells repeat, the more words it takes for them to be text."""
    if profile.declared_kind or 2 * profile.numbers >= profile.present:
        return False
    if likely_kind(profile, is_target=False) is not CategoryColumn:
        return False
    counts = profile.example_counts
    distinct, share = len(counts), profile.distinct_share
    if distinct < _FEWEST_DIFFERENT and share <= 0.5:
        return False
    words = float(np.mean(word_counts(list(counts)[:_TEXTS_LOOKED_AT])))
    if _TEXT_NAME.fullmatch(name):
        return words >= _WORDS_IN_A_NAME and (share >= 0.25 or distinct >= FEWEST_TO_JUDGE)
    if profile.present >= FEWEST_TO_JUDGE and share > 0.5:
        return words >= (_WORDS_IN_A_NAME if share > 0.9 else _WORDS_IN_A_PHRASE)
    rare = sum(count == 1 for count in counts.values())
    are_many = distinct >= _MOST_PHRASES or rare >= max(_MOST_RARE_PHRASES, 0.8 * distinct)
    return words >= _WORDS_IN_A_SENTENCE and (share >= 0.25 or are_many)


def word_counts(texts: list[str]) -> np.ndarray:
    """About how many words each text begins with. A URL, a path or a code has none."""
    if all(text.isascii() and len(text.split(None, 1)) < 2 for text in texts):
        return np.ones(len(texts))  # The patterns take milliseconds to compile, for each column.
    cells = pa.array([text[:_CHARACTERS_LOOKED_AT] for text in texts], pa.string())
    is_code = are_matching(cells, "|".join(_CODES))
    counts = np.zeros(len(cells))
    for script, characters in _UNSPACED_SCRIPTS.items():
        counts += pc.count_substring_regex(cells, script).to_numpy() / characters
        cells = pc.replace_substring_regex(cells, f"{script}+", " ")
    spaced = pc.replace_substring_regex(pc.binary_join_element_wise("", cells, " "), _BLANK, " ")
    counts += pc.count_substring_regex(spaced, _WORD).to_numpy()
    return np.where(is_code, 0, counts)


def are_sentences(texts: list[str]) -> np.ndarray:
    return word_counts(texts) >= _WORDS_IN_A_SENTENCE
