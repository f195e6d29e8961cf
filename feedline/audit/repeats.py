"""The samples that come more than once: whole, in an image, or in a text."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline.audit.duplicates import digest, equal_groups, near_pairs, sketch
from feedline.audit.samples import have_image, label_of, sides_of
from feedline.audit.texts import Group, SameTexts
from feedline.data.columns.rows import Rows
from feedline.data.loading.data import Data
from feedline.errors import counted

_MOST_GROUPS_LISTED, _MOST_SAMPLES_LISTED = 1000, 20


class DuplicateSearch:
    def __init__(self, data: Data, positions: np.ndarray) -> None:
        """It is given the rows at these positions, in their order."""
        self._data, self._positions, self._sides = data, positions, sides_of(data)
        self._images = [model_input for model_input in data.inputs if model_input.has_pixels]
        self._digests: list[np.ndarray] = []
        self._sketches: list[list[np.ndarray]] = [[] for _ in self._images]
        self._texts = SameTexts(data)

    def add(self, rows: Rows) -> None:
        # There are none of samples that go to a collate_fn as the user's code made them.
        inputs = self._data.inputs
        columns = [column for model_input in inputs for column in model_input.content(rows)]
        digests = [digest(*_pieces(sample)) for sample in zip(*columns, strict=True)]
        self._digests.append(np.array(digests, np.uint64))
        for image, sketches in zip(self._images, self._sketches, strict=True):
            # A sketch of zeros is like no other.
            of_rows = np.array(list(map(sketch, image.viewable(rows))))
            sketches.append(of_rows * have_image(image, rows)[:, None])
        self._texts.add(rows)

    def findings(self, look_alikes: Mapping[str, np.ndarray] | None) -> dict[str, Any]:
        """`look_alikes` has pairs of positions for each image, if an encoder has compared them."""
        positions, hashes = self._positions, np.concatenate(self._digests)
        is_blank = self._texts.are_blank(len(positions))
        exact = [Group(positions[rows]) for rows in equal_groups(hashes) if not is_blank[rows[0]]]
        groups = {"exact": exact, "near": self._near(hashes)}
        if self._texts.fields:
            groups["text"] = _distinct(self._texts.groups(positions, self._sides), exact)
        if look_alikes:
            known = {at for group in [*exact, *groups["near"]] for at in group.positions.tolist()}
            groups["visual"] = [
                Group(pair, self._field(name))
                for name, pairs in look_alikes.items()
                for pair in pairs
                if not known.issuperset(pair.tolist())
            ]
        return {likeness: self._described(found) for likeness, found in groups.items()}

    def texts_in_training(self) -> dict[str, dict[str, int]]:
        return self._texts.in_training(self._sides[self._positions]) if self._texts.fields else {}

    def _near(self, hashes: np.ndarray) -> list[Group]:
        if not self._images:
            return []
        distinct = np.sort(np.unique(hashes, return_index=True)[1])
        return [
            Group(self._positions[distinct[pair]], self._field(image.spec.name))
            for image, sketches in zip(self._images, self._sketches, strict=True)
            for pair in near_pairs(np.concatenate(sketches)[distinct])
        ]

    def _field(self, name: str) -> str | None:
        return name if len(self._data.inputs) > 1 else None

    def _described(self, groups: list[Group]) -> dict[str, Any]:
        targets = self._data.splits.index.targets
        crosses = [len(set(self._sides[group.positions]) - {""}) > 1 for group in groups]
        differs = [
            group.should_agree
            and len(np.unique(np.nan_to_num(targets[group.positions]), axis=0)) > 1
            for group in groups
        ]
        worst_first = sorted(
            range(len(groups)), key=lambda number: (not differs[number], not crosses[number])
        )
        listed = [
            {
                "across_split": crosses[number],
                "labels_differ": differs[number],
                "size": len(groups[number].positions),
                "input": groups[number].field,
                "samples": self._samples(groups[number].positions[:_MOST_SAMPLES_LISTED]),
            }
            for number in worst_first[:_MOST_GROUPS_LISTED]
        ]
        return {
            "count": len(groups),
            "across_split": sum(crosses),
            "labels_differ": sum(differs),
            "groups": listed,
        }

    def _samples(self, positions: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "id": position,
                "place": self._data.source.locate(position),
                "side": str(self._sides[position]),
                "label": label_of(self._data, position),
            }
            for position in positions.tolist()
        ]


def _pieces(sample: Iterable[Any]) -> Iterable[bytes]:
    """Each value with its size, or the pair ("ab", "") would equal ("a", "b")."""
    for value in sample:
        content = np.asarray(value).tobytes()
        yield from (len(content).to_bytes(8), content)


def _distinct(groups: Iterable[Group], known: list[Group]) -> list[Group]:
    """Without those whose samples are a group already."""
    seen, distinct = {group.positions.tobytes() for group in known}, []
    for group in groups:
        if group.positions.tobytes() not in seen:
            seen.add(group.positions.tobytes())
            distinct.append(group)
    return distinct


def duplicate_warnings(duplicates: dict[str, Any]) -> list[str]:
    warnings = []
    for likeness, about in duplicates.items():
        if about["count"]:
            first = about["groups"][0]
            example = " and ".join(sample["place"] for sample in first["samples"][:2])
            where = f", in {first['input']}" if first["input"] else ""
            warnings.append(
                f"{counted(about['count'], 'group')} of {likeness} duplicates: "
                f"{about['across_split']:,} across the split, {about['labels_differ']:,} with "
                f"different labels. For example {example}{where}."
            )
    return warnings
