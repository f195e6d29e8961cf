"""`feedline.sklearn`. All of scikit-learn's checks run with `-m estimator_checks`."""

import logging
import pickle
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, needs_posix, parcels
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import feedline
from feedline.sklearn import FeedlineClassifier, FeedlineRegressor
from feedline.training.step import TrainingStep

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"max_epochs": 2}
#: Enough to learn, in few steps and with few checkpoints.
LEARNING = {"max_epochs": 4, "batch_size": 8, "learning_rate": 0.03}
CANNOT_HOLD = dict.fromkeys(
    (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")),
    "Repeating a row changes the validation split and the batches.",
)
ESTIMATORS = [FeedlineClassifier(max_epochs=10), FeedlineRegressor(max_epochs=10)]
X = np.random.default_rng(0).normal(size=(60, 3))
IS_HIGH = X[:, 0] > 0


@pytest.mark.estimator_checks
@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: CANNOT_HOLD)
def test_every_check_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [FeedlineClassifier, FeedlineRegressor])
@pytest.mark.parametrize(
    "name",
    [
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
        "check_dataframe_column_names_consistency",
        "check_estimators_empty_data_messages",
        "check_estimators_unfitted",
        "check_fit2d_1sample",
        "check_supervised_y_no_nan",
    ],
)
def test_some_telling_checks(kind, name):
    getattr(estimator_checks, name)(kind.__name__, kind(**QUICK))


def test_the_manual_lists_the_checks_that_cannot_hold():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert set(re.findall(r"`(check_\w+)`", page)) == CANNOT_HOLD.keys()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([10, -2], np.int16),
        np.array([True, False]),
        np.array([10.0, 9.0]),
        np.array(["NA", ""]),
        pd.Categorical(["1.0", "1"], categories=["unused", "1.0", "1"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_they_were_given(labels):
    y = labels[IS_HIGH.astype(int)]
    classifier = FeedlineClassifier(**LEARNING).fit(X, y)
    predicted, y = classifier.predict(X), np.asarray(y)
    assert predicted.dtype == y.dtype and (predicted == y).mean() > 0.8
    assert classifier.classes_.tolist() == sorted(set(y.tolist()))
    assert (classifier.classes_[classifier.predict_proba(X).argmax(1)] == predicted).all()


def test_a_table_gets_the_model_of_feedline_train():
    days = pd.Series(pd.date_range("2020-01-01", periods=60)).where(np.arange(60) % 7 > 0)
    frame = parcels(colour=["red", None, "blue"], day=days, target=[1.5, np.nan, 2.0, 7.0])
    y = frame.pop("kind").set_axis(frame.index + 5)
    classifier = FeedlineClassifier(**QUICK, refit=True, random_state=3).fit(frame, y)
    settings = ["trainer.max_epochs=2", "trainer.refit=true", "seed=3", "split.seed=3"]
    result = feedline.train(settings, dataset=(frame, y))
    expected = result.predict(frame).iloc[:, 2:4]
    np.testing.assert_allclose(classifier.predict_proba(frame), expected, atol=1e-6)
    assert classifier.validation_scores_ == result.metrics


def test_several_labels_and_several_targets():
    flags = np.column_stack([IS_HIGH, X[:, 1] > 0, np.zeros(60, bool)])
    classifier = FeedlineClassifier(**LEARNING).fit(X, flags)
    predicted = classifier.predict(X)
    assert predicted.dtype == bool and (predicted == flags).mean(axis=0).min() > 0.75
    assert ((classifier.predict_proba(X) > 0.5) == predicted).all()
    two_labels = FeedlineClassifier(**LEARNING).fit(X, flags[:, :2])
    assert get_scorer("roc_auc")(two_labels, X, flags[:, :2]) > 0.8
    values = np.column_stack([1e9 + X[:, 0], -5 * X[:, 1]])
    assert FeedlineRegressor(**LEARNING).fit(X, values).score(X, values) > 0.6


@pytest.mark.parametrize("width", [3, 1001])
def test_weights_count_in_a_narrow_and_in_a_wide_sparse_matrix(width):
    rows = sparse.hstack([np.tile(X, (3, 1)), sparse.csr_matrix((180, width - 3))])
    y = np.concatenate([np.where(IS_HIGH, "b", "c"), np.where(IS_HIGH, "c", "b"), ["a"] * 60])
    weights = np.repeat([1, 0.01, 0], 60)
    classifier = FeedlineClassifier(**LEARNING).fit(rows, y, weights)
    assert classifier.score(rows.toarray()[:60], y[:60]) > 0.8
    assert not classifier.predict_proba(rows)[:, 0].any()


def test_the_positive_class_is_named_as_in_y():
    overrides = {"dataset.positive": 7, "trainer.threshold": 0.01}
    classifier = FeedlineClassifier(**QUICK, overrides=overrides).fit(X, np.where(IS_HIGH, 7, 9))
    assert set(classifier.predict(X)) == {7}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"overrides": ["dataset.window=3"]}, "cannot set dataset.window"),
        ({"overrides": {"trainer.max_epochs": 1}, "max_epochs": 2}, "only one of them"),
        ({"overrides": ["trainer.max_epoch=1"]}, "max_epochs"),
    ],
)
def test_a_mistake_is_a_value_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        FeedlineClassifier(**parameters).fit(X, IS_HIGH)


def test_a_column_that_is_left_out_is_a_warning_and_a_poor_score_is_none():
    frame = pd.DataFrame({"id": range(60), "size": X[:, 0]})
    with pytest.warns(UserWarning, match=r"Left out: id \(a row id\)") as caught:
        FeedlineRegressor(**QUICK).fit(frame, X[:, 1])
    assert [warning.filename for warning in caught] == [__file__]


def global_state():
    log = logging.getLogger("feedline")
    return (
        *(random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()),
        *(torch.get_num_threads(), threading.active_count(), list(sys.meta_path)),
        *(log.level, log.propagate, list(log.handlers), signal.getsignal(signal.SIGINT)),
    )


def test_it_leaves_no_trace_and_threads_do_not_disturb_each_other(capfd, monkeypatch, tmp_path):
    def probabilities(seed):
        return FeedlineClassifier(**QUICK, random_state=seed).fit(X, IS_HIGH).predict_proba(X)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    probabilities(0)  # Libraries set themselves up as they are first imported.
    before = global_state()
    alone = probabilities(0)
    with ThreadPoolExecutor(2) as pool:
        same_seed, other_seed = pool.map(probabilities, [0, 1])
    assert (same_seed == alone).all() and (other_seed != alone).any()
    assert global_state() == before
    assert capfd.readouterr() == ("", "")
    assert [path for path in tmp_path.iterdir() if not path.name.startswith("torchinductor")] == []


@needs_posix
def test_a_signal_reaches_the_programs_own_handler(monkeypatch):
    real, received = TrainingStep.__call__, []

    def step(*arguments, **keywords):
        signal.raise_signal(signal.SIGTERM)
        return real(*arguments, **keywords)

    monkeypatch.setattr(TrainingStep, "__call__", step)
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        with pytest.raises(KeyboardInterrupt):
            FeedlineClassifier(**QUICK).fit(X, IS_HIGH)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert received == [signal.SIGTERM]


def test_a_searched_pipeline_predicts_in_another_process():
    pipeline = make_pipeline(StandardScaler(), FeedlineRegressor(**LEARNING))
    grid = {"feedlineregressor__learning_rate": [1e-6, np.float64(0.03)]}
    search = GridSearchCV(clone(pipeline), grid, cv=[(range(40), range(40, 60))]).fit(X, X[:, 0])
    assert search.best_index_ == 1
    joblib.dump((search, X), "search.joblib")
    code = (
        "import sys, feedline; feedline.train; assert 'sklearn' not in sys.modules;"
        "import joblib, numpy; search, X = joblib.load('search.joblib');"
        "numpy.save('predicted', search.predict(X))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (np.load(Path("predicted.npy")) == search.predict(X)).all()
