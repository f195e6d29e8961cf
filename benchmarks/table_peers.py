"""What a data scientist would try first on a table, each with its defaults."""

from collections.abc import Callable
from typing import Any

import catboost
import numpy as np
import pandas as pd
from sklearn import compose, dummy, ensemble, impute, linear_model, pipeline, preprocessing

#: HistGradientBoosting takes no more categories than this.
_MOST_CATEGORIES = 255
_is_number = compose.make_column_selector(dtype_include="number")
_is_text = compose.make_column_selector(dtype_exclude="number")


def _boosting(is_regression: bool, inputs: pd.DataFrame) -> Any:
    codes = preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MOST_CATEGORIES
    )
    columns = compose.make_column_transformer((codes, _is_text), remainder="passthrough")
    kind = ensemble.HistGradientBoostingClassifier
    if is_regression:
        kind = ensemble.HistGradientBoostingRegressor
    categories = list(range(len(_is_text(inputs)))) or None
    return pipeline.make_pipeline(columns, kind(categorical_features=categories, random_state=0))


def _forest(is_regression: bool, inputs: pd.DataFrame) -> Any:
    kind = ensemble.RandomForestRegressor if is_regression else ensemble.RandomForestClassifier
    return pipeline.make_pipeline(_as_matrix(), kind(random_state=0))


def _linear(is_regression: bool, inputs: pd.DataFrame) -> Any:
    model = (
        linear_model.Ridge() if is_regression else linear_model.LogisticRegression(max_iter=1000)
    )
    return pipeline.make_pipeline(_as_matrix(), model)


def _catboost(is_regression: bool, inputs: pd.DataFrame) -> Any:
    kind = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    return kind(cat_features=_is_text(inputs), verbose=False, allow_writing_files=False)


def _base_rate(is_regression: bool, inputs: pd.DataFrame) -> Any:
    return dummy.DummyRegressor() if is_regression else dummy.DummyClassifier()


def _as_matrix() -> Any:
    numbers = pipeline.make_pipeline(
        impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    )
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return compose.make_column_transformer((numbers, _is_number), (one_hot, _is_text))


PEERS: dict[str, Callable[[bool, pd.DataFrame], Any]] = {
    "Boosting": _boosting,
    "Forest": _forest,
    "Linear": _linear,
    "CatBoost": _catboost,
    "Base rate": _base_rate,
}


def for_peers(inputs: pd.DataFrame) -> pd.DataFrame:
    """Without row ids and free text, as their user would leave it. A blank is a category."""
    kept = {}
    for name, column in inputs.items():
        is_text = not pd.api.types.is_numeric_dtype(column)
        is_counter = pd.api.types.is_integer_dtype(column) and (column.diff()[1:] == 1).all()
        if not is_counter and not (is_text and column.nunique() > len(column) / 2):
            kept[name] = column.fillna("").astype(object) if is_text else column
    return pd.DataFrame(kept)
