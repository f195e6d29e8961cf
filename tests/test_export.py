"""An export deploys: its script needs neither torch nor feedline, and equals `predict`."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from export_helpers import QUICK, Script, deployed, train
from helpers import needs_posix, parcels, rows_of, write_file, write_table
from image_files import class_folders, save
from PIL import Image

import feedline
from feedline.cli import main
from feedline.inference.export.assembly import script_text

pytestmark = pytest.mark.filterwarnings("ignore:.* has values that training did not see")
MLP = "model=mlp"


def orders(rows=300):
    """A column of each kind, with gaps."""
    random = np.random.default_rng(0)
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.uniform(0, 90, rows), "D")
    frame = parcels(
        rows,
        price=[f"{price:.2f} €".replace(".", ",") for price in random.uniform(1, 900, rows)],
        sent=moments.strftime("%d.%m.%Y %H:%M"),
        at=moments.strftime("%I:%M %p"),
        stamp=1.7e9 + random.uniform(0, 60, rows).round(2),
        town=["Köln", "=1+1", "", "Bonn", "Ulm"],
        paid=["TRUE", "FALSE", "FALSE"],
    )
    frame["kind"] = np.where(frame["size"] + (frame["stamp"] - 1.7e9) / 30 > 2, "=big", "small")
    return frame.assign(weight=frame["weight"].mask(frame.index % 7 == 0))


def photo(index):
    """Smooth, and of many sizes and shapes."""
    size = [(150, 110), (9, 12), (30, 170), (41, 40)][index % 4]
    values = np.random.default_rng(index).integers(0, 256, (5, 5, 3), np.uint8)
    return cv2.resize(values, size, interpolation=cv2.INTER_CUBIC)


def session_as_described(model):
    about = json.loads(Path(f"{model}.json").read_bytes())
    session = onnxruntime.InferenceSession(model)
    types = {"tensor(float)": "float32", "tensor(double)": "float64"}
    for key, nodes in (("inputs", session.get_inputs()), ("outputs", session.get_outputs())):
        described = [(one["name"], one["shape"][1:], one["dtype"]) for one in about[key]]
        assert described == [(node.name, node.shape[1:], types[node.type]) for node in nodes]
        assert all(isinstance(node.shape[0], str) for node in nodes)
    return session, about


@needs_posix
def test_a_table_is_predicted_without_torch():
    frame = orders()
    frame.to_csv("train.csv", sep=";", index=False)
    train("dataset.path=train.csv", MLP, "trainer.threshold=f1", "trainer.balance=weights")
    new = frame.drop(columns="kind").iloc[:, ::-1].replace({"Ulm": "Paris", "TRUE": "1"})
    new.rename(columns={"size": " SIZE"}).assign(note="a\nb").to_csv("new.csv", sep="\t")
    packages, text = deployed("shop", "new.csv")
    assert packages == ["onnxruntime", "numpy"]
    assert not re.search('Köln|stamp"|=big|def decode|def last_window', text)
    assert {row["prediction"] for row in rows_of("env/out.csv")} == {"'=big", "small"}
    _, about = session_as_described("server/shop.onnx")
    assert about["inputs"][0]["dtype"] == "float64"


@needs_posix
def test_photos_are_predicted_without_torch_and_from_the_json_alone():
    run = train(*class_folders(photo, "jpg"), MLP, "dataset.image_size=16")
    deployed("model", "photos")
    session, about = session_as_described("server/model.onnx")
    (wanted,) = about["inputs"]
    assert "INTER_AREA if a side shrinks to less than half" in wanted["takes"]

    image = Image.open("photos/a/00.jpg")
    scale = max(wanted["cover"][0] / image.height, wanted["cover"][1] / image.width)
    sides = np.array(image.size) * scale
    image.draft(None, np.ceil(sides).astype(int).tolist())
    pixels = cv2.resize(np.asarray(image), np.rint(sides).astype(int).tolist())
    assert "resize the whole image, stretched, to `size`" in wanted["takes"]
    batch = cv2.resize(pixels, wanted["size"][::-1])[None].transpose(0, 3, 1, 2) / 255
    (outputs,) = session.run(None, {wanted["name"]: batch.astype(wanted["dtype"])})
    assert outputs == pytest.approx(run.predict("photos/a/00.jpg").iloc[:, 2:].values, abs=1e-5)


def test_a_service_gives_rows_and_is_told_what_is_wrong(monkeypatch):
    frame = parcels(colour=["red", "blue", "7"], day=["2024-03-01", "2024-07-09"])
    frame.to_csv("t.csv", index=False)
    run, script = train("dataset.path=t.csv", MLP), Script(monkeypatch)
    rows = frame[:3].assign(size=[None, 1, 2.5e-7], day=pd.Timestamp("2024-05-05"))
    rows["colour"] = ["red", None, 7]
    expected = run.predict(rows.assign(colour=["red", None, "7"]))
    predicted = pd.DataFrame(script.predict(rows.to_dict("records")))
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, atol=1e-5)
    with pytest.warns(UserWarning, match="colour has values that training did not see"):
        script.predict(dict(frame.iloc[0]) | {"colour": "green"})

    header = "size,weight,colour,day\n"
    for text, error in {
        "size,colour,day\n1,red,2024-01-01\n": "has no column weight. It has size, colour, day.",
        "a,b,c,d\nw,x,y,z\n": "has no column size, weight, colour, day.",
        header + "1,2,red,2024-01-01\n\n1,kg,red,\n": "line 4, column weight: 'kg' is not a number",
        header + "1,2,red,May\n": "'May' is not a date",
        header + "1,2,red\n": "line 2 has 3 cells",
        header + '1,2,"red,\n': "Is a quote open?",
        header * 2: "line 2 repeats the header",
        header: "no samples",
        "\udcff": "is not CSV text in utf-8",
    }.items():
        Path("bad.csv").write_text(text, "utf-8", "surrogateescape")
        assert error in script("bad.csv")
    assert not list(Path().glob("script.csv")) + list(Path().glob(".partial*"))


def test_no_file_of_the_user_s_is_overwritten(cli, monkeypatch):
    train(*write_table(Path("t.csv")), MLP)
    script = Script(monkeypatch)
    write_file("mine.csv", "id,prediction\n1,2\n")
    assert "has other columns" in script("t.csv", "mine.csv")
    assert "is the input" in script("t.csv", "./t.csv")
    assert script("t.csv") is script("t.csv") is None
    assert cli("export", "run=run")[0] == 0
    edited = Path("model_predict.py").read_text("utf-8") + "# Mine.\n"
    write_file("model_predict.py", edited)
    Path("model.onnx").unlink()
    status, output = cli("export", "run=run")
    assert status and "is not as export wrote it" in output and not Path("model.onnx").exists()
    assert Path("model_predict.py").read_text("utf-8") == edited
    assert rows_of("mine.csv") == [{"id": "1", "prediction": "2"}]


@pytest.mark.parametrize(
    ("targets", "settings"),
    [
        (lambda size: {"a": 1e9 + size, "b": size**2}, []),
        (lambda size: {"a": 1 * (size > 0), "b": 1 * (size > 1)}, ["trainer.threshold=0.3"]),
    ],
    ids=["numbers", "labels"],
)
def test_several_targets_without_a_header(monkeypatch, targets, settings):
    frame = parcels(code=[3, -999, 12, 40])
    frame.assign(**targets(frame["size"])).to_csv("t.csv", sep=" ", header=False, index=False)
    train("dataset.path=t.csv", "dataset.target=[4,5]", "dataset.missing=[-999]", MLP, *settings)
    script = Script(monkeypatch)
    script.assert_equals_predict("t.csv")
    frame.astype({"code": float}).to_csv("new.csv", header=False, index=False)
    script.assert_equals_predict("new.csv")
    frame.set_axis(range(4), axis=1).iloc[:, ::-1].to_csv("numbered.csv", index=False)
    assert script.predict("numbered.csv") == script.predict("t.csv")


def test_a_decimal_point_is_not_taken_for_thousands(monkeypatch):
    parcels().round(2).to_csv("t.csv", sep=";", decimal=",", index=False)
    train("dataset.path=t.csv", MLP)
    write_file("new.csv", "size,weight\n1.234,2\n")
    assert "size had decimal commas" in Script(monkeypatch)("new.csv")


def test_arrays(monkeypatch):
    signals = np.random.default_rng(0).normal(size=(30, 4, 2))
    np.savez("d.npz", x=signals, y=signals.sum((1, 2)))
    train("dataset.path=d.npz", MLP)
    script = Script(monkeypatch)
    np.save("new.npy", signals)
    script.assert_equals_predict("new.npy")
    np.savetxt("new.csv", signals.reshape(30, -1), delimiter=",")
    assert script.predict("new.csv") == script.predict(signals)
    np.save("new.npy", signals[:, :3])
    assert "has the shape (3, 2)" in script("new.npy")


def test_points_in_the_original_and_a_table_of_photos(monkeypatch):
    for index in range(12):
        save(f"d/{index}.png", photo(index))
    rows = {"image": [f"{index}.png" for index in range(12)], "nose_x": 3.5, "nose_y": 4.5}
    pd.DataFrame(rows).to_csv("d/points.csv", index=False)
    size = "dataset.image_size=[12,16]"
    train("dataset=mapfile", "dataset.path=d/points.csv", "dataset.task=keypoints", size, MLP)
    script = Script(monkeypatch)
    script.assert_equals_predict("d/2.png")
    (from_bytes,) = script.predict(Path("d/2.png").read_bytes())
    assert script.predict("d/2.png") == [from_bytes | {"id": str(Path("d/2.png"))}]

    shutil.rmtree("run")
    Path("script.csv").unlink()
    parcels(12, image=rows["image"]).to_csv("d/parcels.csv", index=False)
    train("dataset=csv", "dataset.path=d/parcels.csv", size)
    Script(monkeypatch).assert_equals_predict("d/parcels.csv")


def test_masks_as_files(monkeypatch):
    for index in range(8):
        save(f"d/images/{index}.png", photo(index))
        save(f"d/masks/{index}.png", (photo(index)[..., 0] // 90 * 3))
    train("dataset=segmentation", "dataset.path=d", "dataset.image_size=16", "trainer.max_steps=9")
    script = Script(monkeypatch)
    shutil.copy("d/images/1.png", "d/images/0.jpg")
    assert script("d/images") is None and main(["predict", "run=run", "input=d/images"]) == 0
    values = set()
    for row, expected in zip(rows_of("script.csv"), rows_of("predictions.csv"), strict=True):
        assert row == expected | {"prediction": "script" + expected["prediction"][11:]}
        mask, wanted = Image.open(row["prediction"]), Image.open(expected["prediction"])
        assert mask.getpalette() == wanted.getpalette()
        assert np.mean(np.asarray(mask) != np.asarray(wanted)) < 1e-3
        values.update(np.asarray(mask).flat)
    assert len(values) > 1
    assert "holds other files" in script("d/images", "d/masks")
    write_file("d/images/9.png", "")
    assert "9.png cannot be read" in script("d/images", "again.csv")
    assert not Path("again_masks").exists()


def sales(times):
    """Two shops' rows, day by day, with the last three to be forecast."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"t": np.repeat(times, 2), "shop": ["west", "east"] * len(times)})
    frame["offer"], frame["sold"] = random.random((2, len(frame))).round(3)
    return frame.assign(sold=frame["sold"].mask(frame.index >= len(frame) - 6))


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        (pd.date_range("2024-01-01", periods=60, freq="B"), ["dataset.known=offer"]),
        (np.arange(60), ["dataset.horizon=2"]),
        (pd.date_range("2024-01-01", periods=60), ["dataset.steps=null"]),
    ],
    ids=["business days", "counter", "windows"],
)
def test_forecasts(monkeypatch, times, settings):
    frame = sales(times)
    frame.to_csv("t.csv", index=False)
    windows = ["dataset.series=shop", "dataset.window=6", "dataset.steps=3"]
    train("dataset.path=t.csv", *windows, *settings)
    script = Script(monkeypatch)
    script.assert_equals_predict("t.csv")
    frame[::-1].to_csv("backwards.csv", index=False)
    assert "out of order" in script("backwards.csv")
    if script.about["script"]["keys"] != ["id"]:
        frame.drop(108).to_csv("gap.csv", index=False)
        assert "west have gaps" in script("gap.csv")
        frame[-10:].to_csv("short.csv", index=False)
        assert "must end in 6 rows" in script("short.csv")


def test_folds_are_one_model_with_the_mean_of_their_answers(monkeypatch):
    frame = parcels(town=[*"aabbccdd" * 7, *"efgh"])
    frame.to_csv("t.csv", index=False)
    folds = ["split.folds=2", "split.fold=0,1", "hydra.sweep.dir=cv", "trainer.threshold=f1"]
    assert main(["train", "-m", "dataset.path=t.csv", MLP, *QUICK, *folds]) == 0
    runs = [feedline.load_run(folder) for folder in sorted(Path("cv").glob("*fold=*"))]
    assert len({str(run.saved.input_states[0]["vocabularies"]) for run in runs}) > 1
    predicted = pd.DataFrame(Script(monkeypatch, "cv").predict("t.csv"))
    mean = np.mean([run.predict("t.csv").iloc[:, 2:] for run in runs], axis=0)
    thresholds = np.mean([run.plain_task().calibration["thresholds"] for run in runs], axis=0)
    assert predicted.iloc[:, 2:].to_numpy() == pytest.approx(mean, abs=1e-5)
    decided = np.array(runs[0].classes)[(mean / thresholds).argmax(1)]
    assert predicted["prediction"].tolist() == decided.tolist()


OWN_TASK = """
from feedline.tasks.regression.task import RegressionTask

class RoundedTask(RegressionTask):
    def predictions(self, outputs, sizes):
        return [[round(value)] for (value,) in super().predictions(outputs, sizes)]
"""


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["dataset.transform=mine:flipped"], "dataset.transform is your own code"),
        (["loader.collate_fn=torch.utils.data:default_collate"], "loader.collate_fn"),
        (["dataset.channels=4"], "other bands than grey or RGB"),
        (["dataset.task=rounded"], "your own tasks/rounded.py"),
    ],
)
def test_there_is_no_script_where_it_would_be_wrong(monkeypatch, capsys, settings, reason):
    write_file("mine.py", "def flipped(image):\n    return image.rotate(180)\n")
    write_file("tasks/rounded.py", OWN_TASK)
    photos = class_folders(lambda index: photo(4 * index + 1), names="12")
    train(*photos, MLP, "augment=none", *settings)
    earlier = {"script": {"reader": "pictures", "rule": "class", "writer": "csv"}}
    write_file("model_predict.py", script_text(earlier))
    about = Script(monkeypatch).about
    assert reason in about["no_script"] and reason in "".join(capsys.readouterr())
    assert not Path("model_predict.py").exists()
