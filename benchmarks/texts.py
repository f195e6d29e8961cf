"""Scores and times on text and on mixed samples, beside tuned n-grams: `make quality`."""

import csv
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks.workbench import PUBLIC, photos, train

FINETUNE = "experiment=finetune"
FOLDS = ["split.folds=5", "split.fold=all"]
CLOTHING_TARGET = "Recommended IND"
#: For each data set, its settings and the score that is reported.
TEXTS = {
    "banking77": ([f"dataset.path={PUBLIC / 'banking77'}"], "test_accuracy"),
    "sms_spam": ([f"dataset.path={PUBLIC / 'sms_spam/SMSSpamCollection'}", *FOLDS], "oof_accuracy"),
    "clue_tnews": ([f"dataset.path={PUBLIC / 'clue_tnews'}"], "val_accuracy"),
    "clothing": (
        [
            f"dataset.path={PUBLIC / 'clothing/reviews.csv'}",
            f"dataset.target={CLOTHING_TARGET}",
            "dataset.drop=Rating",
            *FOLDS,
        ],
        "oof_auc",
    ),
}
_PAIRS, _HOUSES = 6000, 500


def texts(work: Path) -> None:
    for name, (overrides, score) in TEXTS.items():
        _report(f"{name}, by default", overrides, score, work / name / "default")
        _report(f"{name}, {FINETUNE}", [*overrides, FINETUNE], score, work / name / "finetune")
        began = time.perf_counter()
        peer = _tuned_ngrams(name, work / name / "default/run")
        print(f"{name}, tuned n-grams: {peer:.4f} in {time.perf_counter() - began:.0f} s")


def pairs(work: Path) -> None:
    """Whether two questions of banking77 have the same intent. No first question comes twice."""
    questions, random = pd.read_csv(PUBLIC / "banking77/train.csv"), np.random.default_rng(0)
    texts, intents = questions["text"].to_numpy(), questions["category"].to_numpy()
    firsts, are_same = random.permutation(len(texts))[:_PAIRS], random.random(_PAIRS) < 0.5
    seconds = [
        random.choice(np.flatnonzero((intents == intents[first]) == is_same))
        for first, is_same in zip(firsts, are_same, strict=True)
    ]
    table = pd.DataFrame({"first": texts[firsts], "second": texts[seconds], "same": are_same})
    table.to_csv(work / "pairs.csv", index=False)
    overrides = [f"dataset.path={work / 'pairs.csv'}"]
    _report("Pairs, by default", overrides, "val_accuracy", work / "default")
    _report(f"Pairs, {FINETUNE}", [*overrides, FINETUNE], "val_accuracy", work / "finetune")


def ultrasound(work: Path) -> None:
    folder = PUBLIC / "breast_ultrasound"
    columns = pd.read_csv(folder / "cases.csv", nrows=0).columns
    others = ",".join(columns.drop(["image", "Classification"]))
    alone = [f"dataset.path={folder / 'cases.csv'}", f"dataset.drop={others}", FINETUNE]
    _report(
        "Ultrasound, the image", [*alone, "trainer.metrics=auc", *FOLDS], "oof_auc", work / "image"
    )
    for name in ("cases", "cases_with_findings"):
        overrides = [f"dataset.path={folder / name}.csv", "trainer.metrics=auc", *FOLDS]
        for title, inputs in {"the table": "dataset.drop=image", "both": FINETUNE}.items():
            _report(f"{name}.csv, {title}", [*overrides, inputs], "oof_auc", work / name / title)


def houses(work: Path) -> None:
    """Made-up prices, of which a part shows only in the kind of flower on two photos."""
    random = np.random.default_rng(0)
    files = random.permutation(np.array(sorted(photos(2 * _HOUSES).glob("*/*.jpg"))))
    front, back = files[:_HOUSES], files[_HOUSES:]
    kinds = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    looks = (kinds[:_HOUSES] + kinds[_HOUSES:]) / 10
    area, district = random.lognormal(5, 0.4, _HOUSES), random.integers(0, 12, _HOUSES)
    noise = random.normal(0, 0.1, _HOUSES)
    price = 1000 * area * np.exp(random.normal(0, 0.3, 12)[district] + looks + noise)
    table = {"front": front, "back": back, "area": area.round(), "district": district}
    pd.DataFrame(table | {"price": price.round()}).to_csv(work / "houses.csv", index=False)
    overrides = [f"dataset.path={work / 'houses.csv'}", *FOLDS]
    for title, inputs in {"the table": "dataset.drop=front,back", "all": FINETUNE}.items():
        _report(f"Houses, {title}", [*overrides, inputs], "oof_r2", work / title)


def _report(title: str, overrides: list[str], score: str, folder: Path) -> None:
    """Each run has an empty cache, and so its time includes the first pass."""
    result, seconds = train(overrides, folder / "run", folder / "cache")
    print(f"{title}: {score} {result['metrics'][score]:.4f} in {seconds:.0f} s", flush=True)


def _tuned_ngrams(name: str, run: Path) -> float:
    """TF-IDF and a linear SVM, whose C three folds choose. It trains and is scored as `run` was."""
    table, splits = _texts_and_splits(name, run)
    is_chinese = name == "clue_tnews"
    vectorizer = (
        TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True)
        if is_chinese
        else make_union(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        )
    )
    model = make_pipeline(vectorizer, GridSearchCV(LinearSVC(), {"C": [0.1, 0.3, 1, 3]}, cv=3))
    by_auc = TEXTS[name][1].endswith("auc")
    labels, answers = [], []
    for training, scored in splits:
        model.fit(table["text"][training], table["label"][training])
        labels += list(table["label"][scored])
        answers += list(
            (model.decision_function if by_auc else model.predict)(table["text"][scored])
        )
    return float((roc_auc_score if by_auc else accuracy_score)(labels, answers))


def _texts_and_splits(
    name: str, run: Path
) -> tuple[pd.DataFrame, list[tuple[np.ndarray, np.ndarray]]]:
    """All texts with their labels, and for each split which of them train and which are scored."""
    folder = PUBLIC / name
    if name == "banking77":
        parts = [pd.read_csv(folder / f"{part}.csv") for part in ("train", "test")]
        table = pd.concat(parts, ignore_index=True).rename(columns={"category": "label"})
        is_test = table.index >= len(parts[0])
        validates = table.index.isin(pd.read_csv(run / "val_predictions.csv")["id"])
        return table, [(~is_test & ~validates, is_test)]
    if name == "clue_tnews":
        lines = [
            (folder / f"{part}.json").read_text("utf-8").splitlines() for part in ("train", "dev")
        ]
        table = pd.DataFrame(map(json.loads, lines[0] + lines[1])).rename(
            columns={"sentence": "text"}
        )
        return table, [(table.index < len(lines[0]), table.index >= len(lines[0]))]
    if name == "sms_spam":
        file = folder / "SMSSpamCollection"
        table = pd.read_csv(file, sep="\t", names=["label", "text"], quoting=csv.QUOTE_NONE)
    else:
        reviews = pd.read_csv(folder / "reviews.csv").fillna("")
        text = reviews["Title"] + " " + reviews["Review Text"]
        table = pd.DataFrame({"text": text, "label": reviews[CLOTHING_TARGET]})
    folds = pd.read_csv(run / "oof.csv")["fold"].to_numpy()
    return table, [(folds != fold, folds == fold) for fold in np.unique(folds)]
