"""`feedline.train(...).predict` and `.evaluate`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import parcels
from torch import nn

import feedline
from feedline.runs.format.result import Result

SHORT = ["trainer.max_epochs=2"]


def test_a_result_predicts_as_its_folder_does(monkeypatch, tmp_path_factory):
    frame = parcels().set_axis(range(100, 160))
    result = feedline.train([*SHORT, "dataset.target=size"], dataset=frame)
    run = feedline.load_run(result.folder)
    expected, scores = run.predict(frame, interval=0.5), run.evaluate(frame)
    assert isinstance(result, Result) and result["metrics"] == Result.read(result.folder).metrics
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    for usable in (result, pickle.loads(pickle.dumps(result))):
        pd.testing.assert_frame_equal(usable.predict(frame, interval=0.5), expected)
    assert result.evaluate(frame) == scores


def test_it_needs_no_object_again_and_leaves_the_model_alone():
    inputs = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    data, model = (inputs, np.arange(40) % 2), nn.Linear(3, 2)

    def rows(outputs, targets):
        return len(targets)

    result = feedline.train(
        SHORT,
        dataset=data,
        model=model,
        loss=lambda outputs, targets: outputs.square().mean(),
        metrics=["recall", rows],
    )
    expected = feedline.load_run(result.folder, model=nn.Linear(3, 2)).predict(inputs)
    loss = model(torch.from_numpy(inputs)).square().mean().item()
    nn.init.ones_(model.train().weight)

    pd.testing.assert_frame_equal(result.predict(inputs), expected)
    scores = result.evaluate(data)
    assert (scores["rows"], scores["loss"]) == (40, pytest.approx(loss))
    assert model.training and (model.weight == 1).all()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).predict(inputs), expected)


def test_it_predicts_through_a_collate_fn_that_was_handed_over():
    def doubled(samples):
        columns = torch.utils.data.default_collate(samples)
        if isinstance(columns, torch.Tensor):
            return 2 * columns
        return 2 * columns[0], *columns[1:]

    inputs = torch.randn(20, 3)
    samples = list(zip(inputs, [0, 1] * 10, strict=True))
    result = feedline.train(SHORT, dataset=samples, model=nn.Linear(3, 2), collate_fn=doubled)
    expected = result.model(2 * inputs).softmax(1).detach()
    np.testing.assert_allclose(result.predict(list(inputs)).iloc[:, 2:4], expected, atol=1e-5)
