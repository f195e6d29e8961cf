"""The YAML files that each config group can choose from."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from feedline.plugins.search import folders

GROUPS = (
    "dataset",
    "loader",
    "augment",
    "model",
    "optimizer",
    "scheduler",
    "trainer",
    "experiment",
)


def choices(group: str) -> dict[str, Path]:
    """Each choice's file. One in the working directory hides a bundled one of the same name."""
    files = [file for conf in reversed(folders("conf")) for file in (conf / group).glob("*.yaml")]
    return dict(sorted({file.stem: file for file in files}.items()))


def keys_of(group: str, choice: str) -> dict[str, Any]:
    """The keys that a choice's own file sets, with their values."""
    file = choices(group).get(choice)
    content = OmegaConf.to_container(OmegaConf.load(file)) if file else {}
    assert isinstance(content, dict)
    return {str(key): value for key, value in content.items() if key != "defaults"}


def summary_of(file: Path) -> str:
    """The comment at the top of a file."""
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    first = next((line for line in lines if "@package" not in line), "")
    return first.removeprefix("#").strip() if first.startswith("#") else ""
