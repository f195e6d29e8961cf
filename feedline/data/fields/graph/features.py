"""From stored features to those of the model: scaled numbers, and then one-hot categories."""

from collections.abc import Iterable

import numpy as np

from feedline.data.columns.categories import UNKNOWN, places_among
from feedline.data.columns.moments import Moments
from feedline.data.fields.base import State
from feedline.data.fields.graph.structure import FeatureColumns
from feedline.errors import FeedlineError, listing
from feedline.files.listing import natural_key

#: Rarer values of a column get no feature of their own.
_MOST_CATEGORIES = 128


class FeatureStatistics:
    """Gathers what scales the features of nodes, or of edges."""

    def __init__(self, columns: FeatureColumns) -> None:
        self._columns, self._width = columns, len(columns.numbers)
        self._moments = Moments()
        self._present, self._zeros, self._ones = np.zeros((3, self._width), np.int64)
        self._code_counts = [
            np.zeros(len(texts), np.int64) for texts in columns.categories.values()
        ]

    def add(self, matrix: np.ndarray) -> None:
        numbers = matrix[:, : self._width]
        if numbers.size:
            self._moments.add(numbers)
            self._present += np.isfinite(numbers).sum(axis=0)
            self._zeros += (numbers == 0).sum(axis=0)
            self._ones += (numbers == 1).sum(axis=0)
        for counts, codes in zip(self._code_counts, matrix[:, self._width :].T, strict=True):
            counts += np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(counts))

    def state(self) -> State:
        """Standardising would blow up a rare word, so a column of flags or mostly 0 keeps its 0."""
        mean, std = (np.resize(x, self._width) for x in (self._moments.mean, self._moments.std))
        are_flags = self._zeros + self._ones == self._present
        is_sparse = 2 * self._zeros > self._present
        others = np.maximum(self._present - self._zeros, 1)
        usual_size = np.sqrt((mean**2 + std**2) * self._present / others)
        pairs = zip(self._columns.categories.items(), self._code_counts, strict=True)
        return {
            "numbers": list(self._columns.numbers),
            "origins": np.where(are_flags | is_sparse, 0, mean).tolist(),
            "units": np.where(are_flags, 1, np.where(is_sparse, usual_size, std)).tolist(),
            "categories": {
                name: self._vocabulary(texts, counts) for (name, texts), counts in pairs
            },
        }

    def _vocabulary(self, texts: list[str], counts: np.ndarray) -> list[str]:
        # A module that was written for a TU set expects all of its labels, in every fold.
        usable: Iterable[int] = range(len(texts))
        if not self._columns.are_declared:
            usable = np.flatnonzero(counts).tolist()
        commonest = sorted(usable, key=lambda code: (-counts[code], texts[code]))[:_MOST_CATEGORIES]
        return sorted((texts[code] for code in commonest), key=natural_key)


def feature_names(state: State) -> list[str]:
    categories = state["categories"].items()
    return [*state["numbers"], *(f"{name}={text}" for name, texts in categories for text in texts)]


class FeatureEncoder:
    def __init__(self, state: State, columns: FeatureColumns, owner: str) -> None:
        """`state` may be that of a run on other data, whose categories had other codes."""
        trained, given = [*state["numbers"], *state["categories"]], [*columns.numbers]
        if len(state["numbers"]) != len(given) or [*state["categories"]] != [*columns.categories]:
            raise FeedlineError(
                f"The run was trained on {owner} with {len(trained):,} features "
                f"({listing(trained, 6)}), but these have {len(given) + len(columns.categories):,} "
                f"({listing([*given, *columns.categories], 6)})."
            )
        self._origins = np.array(state["origins"], np.float32)
        self._units = np.array(state["units"], np.float32)
        self.width = len(self._origins)
        #: For each column of categories, the feature of each code. -1 stands for none.
        self._features_of_codes = []
        for name, known in state["categories"].items():
            places = places_among(known, columns.categories[name])
            features = np.where(places == UNKNOWN, -1, self.width + places)
            self._features_of_codes.append(np.append(features, -1))
            self.width += len(known)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """A missing number, and a category that training did not see, become zeros."""
        count = len(self._origins)
        features = np.zeros((len(matrix), self.width), np.float32)
        numbers = features[:, :count]
        np.subtract(matrix[:, :count], self._origins, out=numbers)
        numbers /= self._units
        numbers[np.isnan(numbers)] = 0
        for features_of_codes, codes in zip(self._features_of_codes, matrix.T[count:], strict=True):
            places = features_of_codes[codes.astype(np.int64)]
            rows = np.flatnonzero(places >= 0)
            features[rows, places[rows]] = 1
        return features
