"""Cuts texts of any script into words and n-grams, and gives each n-gram a number.

The script beside an exported model holds this file too, so it may import only NumPy. Stored runs
know their n-grams by these numbers, which therefore must never change.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

#: The numbers of word n-grams lie below this, and those of character n-grams from it on.
FIRST_CHARACTER_HASH = 2**31
_CHARACTER_LENGTHS = (2, 3, 4, 5)
_BLANK, _LETTER, _SYMBOL, _IDEOGRAPH = range(4)
#: Chinese and Japanese have no blanks between words, and one character says about as much as one.
_IDEOGRAPH_NAMES = ("CJK ", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC ITERATION")
_SPACE = ord(" ")


def ngram_hashes(texts: Sequence[str]) -> list[np.ndarray]:
    """For each text, its distinct n-grams in ascending order.

    They are its words, its pairs of words, and its runs of two to five characters. A punctuation
    mark, an emoji or an ideograph counts as a word. An empty text has one run, of two blanks.
    """
    # A blank at each end lets a run of characters show that a word begins or ends there.
    padded = [
        f" {' '.join(unicodedata.normalize('NFKC', text).casefold().split())} " for text in texts
    ]
    characters = _code_points("".join(padded))
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), list(map(len, padded)))
    classes = _classes(characters)
    mixed = _mixed(characters.astype(np.uint64))
    keys = [
        *_word_keys(mixed, classes, owners),
        *_character_keys(mixed, classes, owners),
    ]
    distinct = np.sort(np.concatenate(keys))
    distinct = distinct[np.diff(distinct, prepend=~distinct[:1]) != 0]
    starts = np.searchsorted(distinct >> 32, np.arange(1, len(texts), dtype=np.uint64))
    return np.split(distinct.astype(np.uint32), starts)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word of the text starts and stops."""
    starts, stops = _word_bounds(_classes(_code_points(f" {text} ")))
    return list(zip((starts - 1).tolist(), (stops - 1).tolist(), strict=True))


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def _classes(characters: np.ndarray) -> np.ndarray:
    present = np.flatnonzero(np.bincount(characters))
    table = np.zeros(present[-1] + 1, np.uint8)
    table[present] = [_class_of(chr(code)) for code in present.tolist()]
    return table[characters]


@cache
def _class_of(character: str) -> int:
    if character.isspace():
        return _BLANK
    if unicodedata.name(character, "").startswith(_IDEOGRAPH_NAMES):
        return _IDEOGRAPH
    # The vowels of Hindi and Thai are marks, and belong to their words.
    return _LETTER if unicodedata.category(character)[0] in "LMN" else _SYMBOL


def _word_bounds(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`classes` begin and end with a blank."""
    is_joined = (classes[1:] == _LETTER) & (classes[:-1] == _LETTER)
    starts = np.flatnonzero((classes[1:] != _BLANK) & ~is_joined) + 1
    stops = np.flatnonzero((classes[:-1] != _BLANK) & ~is_joined) + 1
    return starts, stops


def _word_keys(mixed: np.ndarray, classes: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    starts, stops = _word_bounds(classes)
    word_start = np.zeros(len(mixed), np.int64)
    word_start[starts] = starts
    places = np.arange(len(mixed)) - np.maximum.accumulate(word_start)
    sums = np.cumsum(_mixed(mixed + places.astype(np.uint64)))
    words, owners = _mixed(sums[stops - 1] - sums[starts - 1]), owners[starts]
    pairs, is_in_one_text = _mixed(words[:-1] * 3 + words[1:]), owners[:-1] == owners[1:]
    return [_keys(words, owners), _keys(pairs, owners[1:])[is_in_one_text]]


def _character_keys(mixed: np.ndarray, classes: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    """Runs with an ideograph are left to the words."""
    keys, runs, is_plain = [], mixed, classes != _IDEOGRAPH
    is_wanted = is_plain
    for length in _CHARACTER_LENGTHS:
        last = slice(length - 1, None)
        runs = _mixed(runs[:-1] * 3 + mixed[last])
        is_wanted = is_wanted[:-1] & is_plain[last] & (owners[: len(runs)] == owners[last])
        keys.append(_keys(runs[is_wanted], owners[last][is_wanted]) | FIRST_CHARACTER_HASH)
    return keys


def _keys(hashes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The text's index in the upper half, and 31 bits of the hash in the lower."""
    return (owners << 32) | (hashes >> 33)


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, after which each bit depends on all of the input's."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)
