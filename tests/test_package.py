import re
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from helpers import ROOT, importing_from

import feedline
from feedline import nn


def test_the_wheel_trains_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall("site")
    assert {path.name for path in Path("site").iterdir() if "-info" not in path.name} == {
        "feedline",
        "hydra_plugins",
    }
    code = "import feedline.cli, feedline.plugins.search as p; print(p.BUNDLED);"
    code += "feedline.cli.main(['train', 'dataset=csv', 'trainer.max_steps=1'])"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=importing_from("site"),
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
    assert "The run is in" in done.stdout
    assert Path("site/feedline/audit/page.html").exists()


def test_another_package_named_datasets_wins_over_the_checkout(tmp_path):
    Path("datasets").mkdir()
    Path("datasets/__init__.py").write_text("theirs = True")
    command = [sys.executable, "-c", "import datasets; print(datasets.theirs)"]
    output = subprocess.check_output(command, cwd=ROOT, env=importing_from(tmp_path))
    assert output.strip() == b"True"


def test_the_manual_lists_the_public_api():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    listed = set(re.findall(r"^\| `feedline\.([\w.]+)", page, re.M))
    public = {name for name in feedline.__all__ if getattr(feedline, name)}
    public |= {f"nn.{name}" for name in nn.__all__}
    assert listed == public | {f"sklearn.{name}" for name in feedline.sklearn.__all__}
