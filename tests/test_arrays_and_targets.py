"""X and y are the same data whatever holds them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import epoch, load_plain, refusal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

import feedline
from feedline.data.formats.arrays.sparse import SparseRows, sparse_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*parse .*tensor")
X = np.arange(24, dtype=np.float32).reshape(6, 4) % 5
Y = np.array([2, 0, 1, 1, 0, 2])
WORDS = np.array(["a", "b", "c"])[Y]


def read(x, y, *overrides):
    """The positions that have a label, their inputs, and their labels."""
    data = load_plain(overrides, dataset={"x": x, "y": y})
    positions, inputs, targets = epoch(data.train)
    labels = targets.tolist()
    return (
        positions,
        inputs.tolist(),
        [data.classes[at] for at in labels] if data.classes else labels,
    )


@pytest.mark.parametrize(
    "y",
    [
        Y[:, None],
        Y[None],
        Y[:, None, None],
        Y.astype(">i4"),
        Y.astype(object),
        Y.astype(float).astype(object),
        np.eye(3)[Y],
        np.eye(3, dtype=bool)[Y][:, None],
        Y.tolist(),
        list(torch.tensor(Y)),
        pd.Series(Y, index=list("uvwxyz")),
        pd.Series(Y, dtype="Int64"),
        pd.Series(list(np.eye(3)[Y])),
        pd.Categorical(Y),
        pd.Categorical(Y.astype(float)),
        pd.DataFrame({"kind": Y}),
        sparse.csr_matrix(np.eye(3)[Y]),
        sparse.csr_matrix(Y),
        sparse.coo_array(Y),
        torch.tensor(Y).to_sparse(),
    ],
)
def test_a_y_of_any_shape(y):
    assert read(X, y) == ([0, 1, 2, 3, 4, 5], X.tolist(), Y.astype(str).tolist())


@pytest.mark.parametrize(
    "y",
    [
        WORDS.astype(bytes),
        WORDS.astype(np.dtypes.StringDType()),
        pd.DataFrame({"kind": WORDS}, dtype="string"),
        pd.get_dummies(WORDS),
    ],
)
def test_labels_that_are_text(y):
    assert read(X, y)[2] == WORDS.tolist()


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        ([None, "a", "b", np.nan, "a", "b"], "a b a b"),
        ([np.nan, "a", "b", np.nan, "a", "b"], "a b a b"),
        (pd.Categorical([None, "a", "b", None, "a", "b"]), "a b a b"),
        (
            pd.Series([None, True, False, None, True, False], dtype="boolean"),
            "true false true false",
        ),
        ([None, 7, 8, None, 7, 8], "7 8 7 8"),
        (pd.DataFrame({"kind": [None, 7, 8, None, 7, 8]}, dtype="Int64"), "7 8 7 8"),
        (np.ma.masked_equal([0, 7, 8, 0, 7, 8], 0), "7 8 7 8"),
        (
            pd.Series(pd.cut([9, 1, 2, 9, 1, 2], [0, 1, 2])).cat.rename_categories([0.5, 2.5]),
            "0.5 2.5 0.5 2.5",
        ),
    ],
)
def test_a_missing_label_is_no_class(y, labels):
    positions, _, found = read(X, y)
    assert (positions, found) == ([1, 2, 4, 5], labels.split())


def test_whole_numbers_with_a_gap_are_classes_however_many():
    y = [*range(30), None]
    for held in (pd.Series(y, dtype="Int64"), pd.Categorical(y), [*range(30), np.nan]):
        assert read(np.ones((31, 2)), held)[2] == list(map(str, range(30)))


def test_objects_that_are_numbers_are_numbers():
    frame = pd.DataFrame({"size": Y / 2, "is_big": Y > 0, "price": Y + 0.5}).to_numpy()
    assert frame.dtype == object
    assert read(frame[:, :2], frame[:, 2])[1:] == (frame[:, :2].tolist(), frame[:, 2].tolist())
    as_released = read(X, frame[:, 2], "dataset.reading_version=1")
    assert as_released[2] == frame[:, 2].astype(str).tolist()


def test_arrays_that_no_model_takes_are_named():
    for x, y, expected in (
        (np.array([[1.5, "red"]] * 6, object), Y, "DataFrame"),
        (X, [[0], [1, 2]] * 3, "rows of 0 and 1"),
        (X[:, :0], Y, "rows are empty"),
        (sparse.coo_matrix((6, 10**9)), Y, "dataset.max_record_bytes"),
    ):
        refusal([], expected, dataset={"x": x, "y": y})


@given(
    arrays(np.int8, array_shapes(max_dims=4, max_side=4), elements=st.sampled_from([0, 0, 1, -3])),
    st.data(),
)
def test_sparse_rows_are_those_of_the_dense_array(dense, data):
    tensor = torch.tensor(dense)
    forms = [tensor.to_sparse(axes + 1) for axes in range(dense.ndim)]
    if dense.ndim == 2:
        matrix = sparse.coo_matrix(dense)
        forms += [matrix.asformat(name) for name in ("csr", "csc", "bsr", "dia", "dok", "lil")]
        forms += [tensor.to_sparse_csr(), tensor.to_sparse_csc(), tensor.to_sparse_bsr((1, 1))]
    positions = np.array(data.draw(st.lists(st.integers(0, len(dense) - 1))), np.int32)
    for form in [*forms, sparse.coo_array(dense)]:
        assert np.array_equal(sparse_rows(form)[positions], dense[positions])


def test_entries_that_share_a_place_add_up():
    matrix = sparse.csr_matrix(([1.0, 2.0], [1, 1], [0, 2]), shape=(1, 2))
    assert sparse_rows(matrix)[np.arange(1)].tolist() == [[0, 3]]


def test_a_sparse_matrix_is_never_dense_as_a_whole(monkeypatch):
    most_rows, gather = [], SparseRows.__getitem__

    def watched(self, positions):
        most_rows.append(len(positions))
        return gather(self, positions)

    monkeypatch.setattr(SparseRows, "__getitem__", watched)
    matrix = sparse.eye(20_000, 3000, dtype=np.float32)
    data = load_plain([], dataset={"x": matrix, "y": np.arange(20_000) % 2})
    inputs, _ = next(iter(data.train))
    assert torch.equal(inputs, torch.eye(len(inputs), 3000))
    assert max(most_rows) <= 1024


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "torch"])
def test_sparse_matrices_in_files(form):
    Path("d").mkdir()
    np.save("d/y.npy", Y)
    if form == "torch":
        torch.save(torch.tensor(X).to_sparse_csr(), "d/x.pt")
    else:
        sparse.save_npz("d/x.npz", sparse.coo_matrix(X).asformat(form))
    _, inputs, targets = epoch(load_plain(["dataset=tensors", "dataset.path=d"]).train)
    assert (inputs.tolist(), targets.tolist()) == (X.tolist(), Y.tolist())


def test_numbers_that_differ_only_in_their_last_digits_are_pointed_out(capsys):
    counts = np.arange(60)
    times = np.stack([counts, 1_700_000_000 + 86_400 * counts], axis=1)
    feedline.load([], dataset=(times, counts % 2))
    assert capsys.readouterr().err == ""
    ids = np.stack([counts, 2**62 + counts], axis=1)
    for dataset in ((ids, counts % 2), list(zip(ids, counts % 2, strict=True))):
        feedline.load([], dataset=dataset)
        assert "Feature 1 of 0 has numbers such as 46116860184273" in capsys.readouterr().err
