"""Texts become n-grams: the same ones whatever stands beside them, and only training counts."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ids, refusal
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline
from feedline.data.fields.text import ngrams
from feedline.data.fields.text.hashing import FIRST_CHARACTER_HASH, ngram_hashes, word_spans

SEEDED = settings(max_examples=60, derandomize=True, deadline=None)


def words_and_characters(text):
    (hashes,) = ngram_hashes([text])
    return int((hashes < FIRST_CHARACTER_HASH).sum()), int((hashes >= FIRST_CHARACTER_HASH).sum())


def load(texts, *overrides):
    table = pd.DataFrame({"text": texts, "label": [f"c{row % 2}" for row in range(len(texts))]})
    table.to_csv("t.csv", index=False)
    return feedline.load(["dataset=csv", "dataset.path=t.csv", "dataset.text=text", *overrides])


@SEEDED
@given(st.lists(st.text(max_size=20), min_size=1, max_size=6))
def test_a_text_has_the_same_ngrams_in_any_company(texts):
    together = [hashes.tolist() for hashes in ngram_hashes(texts)]
    assert together == [ngram_hashes([text])[0].tolist() for text in texts]


@SEEDED
@given(st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=8))
def test_there_is_one_hash_for_each_distinct_ngram(words):
    padded = f" {' '.join(words)} "
    runs = {padded[at : at + n] for n in (2, 3, 4, 5) for at in range(len(padded) - n + 1)}
    pairs = set(pairwise(words))
    assert words_and_characters(" ".join(words)) == (len(set(words)) + len(pairs), len(runs))


def test_the_hashes_that_stored_runs_know_never_change():
    assert ngram_hashes(["Hi 猫"])[0].tolist() == [
        79305171,
        327396509,
        1471056446,
        2851272807,
        3646221515,
        3945392745,
        3985333158,
        4214976166,
        4261011442,
    ]


def test_case_blanks_and_width_make_no_difference():
    spellings = ["Straße 12", " STRASSE\n\t12 ", "ｓｔｒａｓｓｅ\u3000１２"]  # noqa: RUF001
    assert len({hashes.tobytes() for hashes in ngram_hashes(spellings)}) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's fine :)", ["It", "'", "s", "fine", ":", ")"]),
        ("我爱iPhone12", ["我", "爱", "iPhone12"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        (" \n", []),
    ],
)
def test_words(text, words):
    assert [text[start:stop] for start, stop in word_spans(text)] == words


def test_thai_phrases_share_the_runs_of_a_word_inside_them():
    likes_cats, feeds_cats, goes_to_work = map(
        set, ngram_hashes(["ฉันชอบแมว", "ให้อาหารแมวตอนเช้า", "ไปที่ทำการ"])
    )
    assert len(likes_cats & feeds_cats) == 3
    assert not likes_cats & goes_to_work


def test_each_batch_is_as_wide_as_its_longest_and_workers_change_nothing():
    texts = [" ".join(f"w{word}" for word in range(row % 9)) for row in range(40)]
    epochs = []
    for overrides in (["loader.num_workers=0"], ["loader.num_workers=2"], ["loader.cache=off"]):
        with load(texts, "loader.batch_size=4", *overrides) as data:
            epochs.append({tuple(b.ids.tolist()): b.inputs for b in data.train.batches()})
            assert sorted(ids(data.train) + ids(data.val)) == list(range(40))
    counts = [len(hashes) for hashes in ngram_hashes(texts)]
    for positions, inputs in epochs[0].items():
        assert (inputs > 0).sum(1).tolist() == [counts[position] for position in positions]
        assert inputs.shape[1] == max(counts[position] for position in positions)
        assert torch.equal(inputs, epochs[1][positions])
    by_sample = [
        {
            at: row[row > 0].tolist()
            for key, rows in epoch.items()
            for at, row in zip(key, rows, strict=True)
        }
        for epoch in epochs
    ]
    assert by_sample[0] == by_sample[2]


def test_only_training_texts_make_the_vocabulary():
    texts = ["aa bb"] * 8 + ["aa 猫"] * 2
    with load(texts, "split.shuffle=false") as data:
        known = data.spec.inputs[0].details["known"]
        inputs, _ = next(iter(data.val))
    training, validation = map(set, ngram_hashes([texts[0], texts[-1]]))
    assert known == len(training)
    assert int((inputs[0] > known).sum()) == len(validation - training)
    assert inputs.max() < data.spec.inputs[0].details["size"]


def test_counting_in_bounded_memory_keeps_the_common_ngrams(monkeypatch):
    texts = [f"always {row}" for row in range(200)]
    monkeypatch.setattr(ngrams, "_HASHES_AT_ONCE", 100)
    with load(texts, "split.val=0") as data:
        runs = data.spec.inputs[0].details["runs"]
    assert [run[:2] for run in runs[:2]] == [[200, False], [200, True]]


def test_the_share_that_is_cut_or_empty_is_told():
    with load(
        ["short", "", "long " * 9, "brief"] * 5, "dataset.max_characters=20", "split.val=0"
    ) as data:
        ((_, line),) = data.inputs[0].describe()
        widest = max(inputs.shape[1] for inputs, _ in data.train)
    assert "25% are empty; 25% are cut to 20 characters (dataset.max_characters)" in line
    assert widest == len(ngram_hashes(["long " * 4])[0])


def test_a_text_field_with_something_else_is_refused():
    class Odd(feedline.IndexedSource):
        fields = (feedline.Field("note", "text"),)

        def __len__(self):
            return 4

        def read(self, positions):
            return {"note": np.array(["a", None, 7, "b"], object)[positions]}

    refusal([], "sample 2: note must be text or None, but is of the type int", dataset=Odd())
