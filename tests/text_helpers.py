"""Small corpora, and what a loaded one holds."""

import json
from pathlib import Path

import numpy as np
from helpers import load_plain, write_file

_WORDS = {"good": ["lovely", "superb", "charming"], "bad": ["dreadful", "boring", "awful"]}


def reviews(count=40):
    """Pairs of a label and a text that tells it. No two texts are the same."""
    labels = [("good", "bad")[at % 2] for at in range(count)]
    return [
        (label, f"the film was {_WORDS[label][at % 3]}{' indeed' * (at % 4)} in take {at}")
        for at, label in enumerate(labels)
    ]


def write_lines(path, rows):
    write_file(path, "".join("\t".join(map(str, row)) + "\n" for row in rows))
    return [f"dataset.path={path}"]


def write_records(path, records):
    write_file(path, "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records))
    return [f"dataset.path={path}"]


def write_documents(root, count=12, suffix=".txt"):
    for at, (label, text) in enumerate(reviews(count)):
        write_file(Path(root, label, f"{at:02}{suffix}"), text)
    return [f"dataset.path={root}"]


def contents(data, split="train"):
    """Each sample's texts, in source order."""
    texts = []
    for rows in data.access.rows(np.sort(data.splits.positions[split]), 1000):
        columns = [one.texts(rows) for one in data.inputs if hasattr(one, "texts")]
        texts += zip(*columns, strict=True)
    return texts


def samples(overrides, **objects):
    """Each training sample's class or number, and then its texts."""
    with load_plain([*overrides, "loader.num_workers=0"], **objects) as data:
        targets = [target for batch in data.train.batches() for target in batch.targets.tolist()]
        labels = [data.classes[at] if isinstance(at, int) else at for at in targets]
        return [(label, *texts) for label, texts in zip(labels, contents(data), strict=True)]
