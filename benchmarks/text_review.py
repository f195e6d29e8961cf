"""How well `feedline check` finds swapped labels by n-grams, and `embed` finds like texts."""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import feedline
from benchmarks.workbench import PUBLIC
from feedline.audit.neighbours import of_length_one
from feedline.cli import main

SWAPPED_SHARE = 0.05
KEYS = ["dataset=csv", "dataset.text=text", "dataset.target=label"]


def swapped_labels(name: str, table: pd.DataFrame, work: Path) -> None:
    random, labels = np.random.default_rng(0), table["label"].to_numpy().copy()
    classes = np.unique(labels)
    swapped = random.permutation(len(labels))[: round(SWAPPED_SHARE * len(labels))]
    labels[swapped] = [random.choice(classes[classes != label]) for label in labels[swapped]]
    table.assign(label=labels).to_csv(work / "swapped.csv", index=False)
    main(["check", *KEYS, f"dataset.path={work / 'swapped.csv'}", f"output={work / 'check'}"])
    issues = json.loads((work / "check" / "check.json").read_bytes())["label_issues"]
    in_top = np.isin(swapped, [issue["position"] for issue in issues[: len(labels) // 10]])
    flagged = [issue["position"] for issue in issues if issue["flagged"]]
    print(
        f"{name}: {in_top.mean():.3f} of {len(swapped)} swapped labels in the top tenth; "
        f"{len(flagged)} flagged, of which {np.isin(flagged, swapped).sum()} are swapped"
    )


def neighbours(train: pd.DataFrame, test: pd.DataFrame, work: Path) -> None:
    for name, table in (("train.csv", train), ("test.csv", test)):
        table.to_csv(work / name, index=False)
    paths = [f"dataset.path={work / 'train.csv'}", f"hydra.run.dir={work / 'run'}"]
    # The vectors of n-grams are not learnt, so the length of the training does not matter.
    run = feedline.load_run(feedline.train([*KEYS, *paths, "trainer.max_epochs=1"]).folder)
    vectors = of_length_one(run.embed(work / "test.csv").drop(columns="id").to_numpy())
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -np.inf)
    labels = test["label"].to_numpy()
    share = np.mean(labels[similarities.argmax(axis=1)] == labels)
    print(f"banking77, test file: {share:.3f} of the nearest neighbours have the same label")


if __name__ == "__main__":
    columns = ["text", "label"]
    banking = {
        part: pd.read_csv(PUBLIC / "banking77" / f"{part}.csv", header=0, names=columns)
        for part in ("train", "test")
    }
    messages = PUBLIC / "sms_spam" / "SMSSpamCollection"
    sms = pd.read_csv(messages, sep="\t", names=columns[::-1], quoting=csv.QUOTE_NONE)
    with tempfile.TemporaryDirectory() as folder:
        swapped_labels("sms_spam", sms, Path(folder))
        swapped_labels("banking77", banking["train"], Path(folder))
        neighbours(banking["train"], banking["test"], Path(folder))
