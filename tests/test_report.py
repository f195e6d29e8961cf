"""A run's page and its scores by class."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import result_of, text_table, write_examples, write_file
from page_helpers import Page, endings
from PIL import Image
from sklearn import metrics as sk
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_tasks import save, write_boxes, write_dots, write_lamps, write_map

import feedline
from feedline.reporting.axes import Layout
from feedline.reporting.pages.probabilities import rates_of
from feedline.tasks.review import Chart, Curve, Series, classes, number_text, pictures

QUICK = ["model=mlp", "trainer.max_epochs=1", "loader.num_workers=0"]
TINY_UNET = ["model=unet", "model.width=4", "dataset.image_size=16", *QUICK[1:]]
ODD_NAMES = ["<script>alert(1)</script>", "猫と犬", "قطة", "x" * 300, "\u202eevil"]


def train(overrides, before=lambda ending: None):
    with endings(before) as found:
        result = feedline.train(overrides)
    assert " is missing: " not in (result.folder / "train.log").read_text("utf-8")
    return result, found[0], Page(result.folder)


def write_frame(overrides=(), **columns):
    frame = pd.DataFrame(columns)
    return frame, text_table(frame.to_csv(index=False), *overrides, *QUICK)


def write_odd_table():
    random = np.random.default_rng(0)
    labels = random.integers(0, 5, 200)
    return write_frame(
        ["dataset.target=y", "dataset.weight=w"],
        **{"<b>size</b>": (labels + random.normal(size=200)).round(2)},
        stamp=1_700_000_000 + random.integers(0, 10**6, 200) / 4,
        gap=np.where(labels % 2, np.nan, random.integers(0, 9, 200) / 10),
        day=pd.Timestamp("2021-03-04") + pd.to_timedelta(random.integers(0, 99, 200), "D"),
        town=random.choice(["<img src=x>", "תל אביב"], 200),
        w=random.integers(1, 5, 200),
        y=np.array(ODD_NAMES)[labels],
    )


def test_the_page_of_a_table_agrees_with_the_file_and_with_scikit_learn():
    frame, overrides = write_odd_table()
    result, ending, page = train(overrides)
    ids, names = ending.review.evaluation.ids.numpy(), result.classes
    true = frame["y"].to_numpy()[ids]
    said = feedline.load_run(result.folder).predict(frame)["prediction"].to_numpy()[ids]

    expected = sk.precision_recall_fscore_support(
        true, said, labels=names, sample_weight=frame["w"][ids], zero_division=np.nan
    )
    stored = result_of(result.folder)["per_class"]
    for title, scores in zip(("precision", "recall", "f1"), expected, strict=False):
        ours = [np.nan if stored[name][title] is None else stored[name][title] for name in names]
        assert ours == pytest.approx(scores, nan_ok=True)
    assert [stored[name]["count"] for name in names] == [(true == name).sum() for name in names]

    of_class, *_, of_matrix = page.rows_from("猫と犬")
    assert of_class[0] == f"{stored['猫と犬']['f1']:.3f}"
    counts = sk.confusion_matrix(true, said, labels=names)[names.index("猫と犬")]
    assert [int(cell.split()[0]) if cell else 0 for cell in of_matrix] == counts.tolist()
    ((score, baseline, _),) = page.rows_from("val_log_loss")
    assert float(score) == pytest.approx(result.score, rel=1e-3)
    assert float(baseline) == pytest.approx(result.baseline["val_log_loss"], rel=1e-3)

    (header,) = [row for row in page.rows if "town" in row]
    errors = [dict(zip(header, row, strict=True)) for row in page.rows if row[0].startswith("id ")]
    assert len(errors) == 16
    cells = pd.read_csv("t.csv", dtype=str, keep_default_na=False)
    for error in errors:
        row = int(error[""].removeprefix("id "))
        assert row in ids[true != said]
        for column in ("<b>size</b>", "stamp", "gap", "day", "town"):
            assert error[column] == cells[column][row].removesuffix(".0")

    assert not {"script", "img"} & set(page.tags)
    assert ODD_NAMES[0] in page.text
    assert "\u202e" not in page.source
    assert not re.search(r"https?:|url\(|@import", page.source)
    assert page.links and all((result.folder / link).is_file() for link in page.links)
    assert "dataset.weight w" in page.text
    log = (result.folder / "train.log").read_text("utf-8")
    assert re.search(rf"猫と犬 +{of_class[0]}", log)
    assert log.endswith(f"{result.folder / 'report.html'}\n")


def write_photos():
    for index in range(30):
        pixels = np.random.default_rng(index).integers(0, 255, (90, 120, 3), np.uint8)
        save(f"photos/{'ab'[index % 2]}/{index}.png", pixels)
    return ["dataset.path=photos", "dataset.image_size=8", "optimizer.lr=0", *QUICK]


def test_errors_show_their_original_files_and_do_without_missing_ones():
    overrides = write_photos()
    _, _, page = train(overrides)
    files = re.findall(r"[ab]/\d+\.png", page.text)
    assert files
    for file, picture in zip(files, page.pictures, strict=True):
        assert picture.tobytes() == Image.open(f"photos/{file}").tobytes()
    _, _, page = train(overrides, before=lambda _: shutil.rmtree("photos"))
    assert [picture.size for picture in page.pictures] == [(8, 8)] * len(files)


def of_numbers(*overrides):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 80)).round(3)
    days = pd.date_range("2020-01-01", periods=80)
    columns = {"day": days, "x": x, "a": 1e9 + 50 * x + y, "b": y, "is_x": x > 0, "is_y": y > 0}
    return write_frame(overrides, **columns)[1]


def of_labels():
    _, names = write_lamps(20)
    lines = [f"{at}.png {','.join(labels)}" for at, labels in enumerate(names)]
    return write_map(lines, "optimizer.lr=0", *QUICK)


FORECAST = ["dataset.target=b", "dataset.window=4"]
CASES = {
    "classes": (
        lambda: of_numbers("dataset.target=is_y", "trainer.threshold=0.3"),
        ["By class", "Confusion matrix", "ROC", "By threshold", "Calibration"],
    ),
    "labels": (of_labels, ["By class", "Confusion by label", "Worst label", "Calibration"]),
    "numbers": (
        lambda: of_numbers("dataset.target=[a,b]"),
        ["By target", "a: predicted against true", "b: errors", "Worst errors"],
    ),
    "row": (lambda: of_numbers(*FORECAST), ["Forecasts", "2020-03-20", "Worst errors"]),
    "steps": (
        lambda: of_numbers(*FORECAST, "dataset.steps=2"),
        ["Worst forecasts", "b, from 2020-03-19", "Error by step"],
    ),
    "points": (
        lambda: [*write_dots(12, [(32, 48)])[0], *TINY_UNET],
        ["By point", "left", "Mean distance", "dots/0"],
    ),
    "masks": (
        lambda: [*write_boxes(12, [(16, 16)])[0], *TINY_UNET],
        ["By class", "Confusion matrix", "Wrong pixels", "images/0", "not scored"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_task_fills_its_page_and_lists_what_it_would_predict(case):
    write, expected = CASES[case]
    predicted = []

    @torch.no_grad()
    def predict(ending):
        run = ending.run
        for batch in run.data.val.batches():
            outputs = run.task.outputs_in(run.model.eval()(batch.inputs))
            predicted.extend(run.task.predictions(outputs, batch.sizes))

    result, ending, page = train(write(), before=predict)
    assert [words for words in expected if words not in page.text] == []
    assert not re.search(r"\bnan\b", page.source)
    assert list(result.per_class) == result.classes

    task, evaluation = ending.run.task, ending.review.evaluation
    scored = task.scored_columns(evaluation)
    assert {len(column) for column in scored.values()} == {len(predicted)}
    if case == "masks":
        assert scored["prediction"] == [
            ",".join(map(str, np.unique(mask))) for (mask,) in predicted
        ]
        assert np.mean(scored["loss"]) == pytest.approx(1 - result.metrics["val_accuracy"])
        ious = [scores["iou"] for scores in result.per_class.values()]
        assert np.mean(ious) == pytest.approx(result.metrics["val_miou"])
        return
    for name, column in zip(task.prediction_columns(), zip(*predicted, strict=True), strict=True):
        assert list(scored[name]) == pytest.approx(list(column), abs=1e-3)


def test_without_validation_and_with_a_test_part(table):
    _, _, page = train([*table, *QUICK, "split.val=0"])
    assert "no validation or test samples" in page.text
    assert page.tags.count("svg") == 1
    result, _, page = train([*table, *QUICK, "dataset.test_path=table.csv", "trainer.refit=true"])
    ((score, *_),) = page.rows_from("test_accuracy")
    assert float(score) == pytest.approx(result.metrics["test_accuracy"], abs=1e-4)
    assert "Refitted on all 105 samples" in page.text


def test_a_resumed_run_gets_a_new_page_with_the_plot_of_its_range_test(table):
    first, _, _ = train([*table, *QUICK, "optimizer.lr=0"])
    Image.new("RGB", (300, 200)).save(first.folder / "lr_find.png")

    def has_no_old_page(ending):
        assert not (first.folder / "report.html").exists()

    _, _, page = train([f"resume={first.folder}", "trainer.max_epochs=2"], has_no_old_page)
    assert [picture.size for picture in page.pictures] == [(300, 200)]
    assert "trainer.max_epochs 2 loader.num_workers 0 optimizer.lr 0" in page.text
    assert re.search("has not (clearly )?beaten the baseline", page.text)


USERS_REVIEW = """
    def review(self, evaluation, data):
        from PIL import Image
        from feedline.tasks.review import Curve

        yield "val/about", "<i>plain</i> words"
        yield "val/drawing", Image.new("RGB", (33, 44))
        is_busy = (evaluation.targets > 3).numpy()
        yield "pr/busy", Curve(is_busy, evaluation.outputs.sigmoid().numpy())
        raise ValueError("a slip")
"""


def test_a_users_review_reaches_the_page_and_its_failure_loses_nothing(cli):
    write_examples("extending.md")
    counts = Path("tasks/counts.py")
    write_file(counts, counts.read_text() + USERS_REVIEW)
    rows = "".join(f"{at / 7},{at % 8}\n" for at in range(60))
    overrides = text_table(f"x,visits\n{rows}", "dataset.task=counts", "hydra.run.dir=run", *QUICK)
    status, output = cli("train", *overrides)
    assert (status, result_of("run")["status"]) == (0, "finished")
    assert "ValueError: a slip" in output
    page = Page("run")
    assert "<i>plain</i> words" in page.text and "busy (0." in page.text
    assert [picture.size for picture in page.pictures] == [(33, 44)]
    tags = EventAccumulator("run").Reload().Tags()
    assert tags["images"] == ["val/drawing"]
    assert {"pr/busy", "val/about/text_summary"} <= set(tags["tensors"])


def test_a_page_that_cannot_be_written_loses_nothing(cli, table):
    Path("run/report.html/taken").mkdir(parents=True)
    status, output = cli("train", *table, *QUICK, "hydra.run.dir=run")
    assert (status, result_of("run")["status"]) == (0, "finished")
    assert "report.html is missing" in output
    assert "for a browser" not in output


def test_the_areas_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    probabilities, weights = random.random(900).round(2), random.random(900)
    truth = random.random(900) < probabilities**3
    rates = rates_of(Curve(truth, probabilities, weights, probabilities > 0.6))
    for ours, theirs in (
        (rates.auc, sk.roc_auc_score),
        (rates.average_precision, sk.average_precision_score),
    ):
        assert ours == pytest.approx(theirs(truth, probabilities, sample_weight=weights))
    recall = sk.recall_score(truth, probabilities > 0.6, sample_weight=weights)
    assert rates.decided.recall == pytest.approx(recall)
    assert rates_of(Curve(np.zeros(3), np.ones(3))) is None


def test_calibration_of_a_model_that_is_too_sure():
    probabilities = torch.tensor([0.95] * 10 + [0.1] * 10)
    came_true = torch.tensor([True] * 6 + [False] * 13 + [True])
    chart = classes.reliability(probabilities, came_true, None, "")
    assert chart.series[-1].y == pytest.approx([0.1, 0.6])
    assert "0.175" in chart.note


def test_masks_and_points_lie_where_they_belong_on_a_wide_picture():
    wide = Image.new("RGB", (640, 320))
    masked = pictures.with_mask(wide, np.array([[0, 0], [0, 1]]))
    assert masked.getbbox() == (160, 80, 320, 160)
    marked = pictures.with_points(
        wide, np.array([[0.25, 0.5], [np.nan] * 2]), np.full((2, 2), 0.75)
    )
    assert marked.getpixel((80, 80)) == pictures.TRUE_COLOR
    assert marked.getpixel((240, 120)) == pictures.PREDICTED_COLOR


@pytest.mark.parametrize(
    "values", [[0, 0], [5], [1e12, 1e12 + 3], [1e-9, 3e-9], [-1e30, 1e30], [np.nan, 2, np.inf]]
)
def test_any_values_fit_their_chart(values):
    series = Series("", np.arange(len(values)), np.array(values, float), "dots")
    plot = Layout(Chart("", [series]), 360, 10, 200, 12)
    dots = plot.series[0].dots
    assert len(dots) == np.isfinite(values).sum()
    assert ((dots >= [plot.left, 10]) & (dots <= [plot.right, 200])).all()
    labels = [label for _, label in plot.y_ticks]
    assert len(set(labels)) == len(labels) > 0


def test_a_number_keeps_the_digits_in_which_it_is_wrong():
    assert number_text(1_700_000_000.25, within=2.5) == "1,700,000,000.25"
    assert number_text(0.123456) == "0.1235"


@pytest.mark.browser
def test_odd_names_fit_a_phone(chromium):
    result, _, _ = train(write_odd_table()[1])
    page = chromium.new_page(viewport={"width": 360, "height": 700})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((result.folder / "report.html").resolve().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert len(requests) == 1
