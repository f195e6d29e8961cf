"""The `--help` page, made from the YAML files so that it cannot fall behind them."""

import re
from pathlib import Path

from feedline.config import groups
from feedline.config.overrides import key_of
from feedline.config.traits import may_be_set_for_inference

_INTRODUCTION = """\
Point it at your data and get a trained model.

  python train.py dataset.path=photos loader.num_workers=6
  python train.py dataset.path=churn.csv dataset.target=Churn
  python train.py -m optimizer.lr=1e-3,1e-2 model=mlp,cnn
  python train.py resume=outputs/RUN
  tensorboard --logdir outputs

dataset.path alone is enough: the path decides the format, and dataset=FORMAT overrules it.
Without dataset.path it trains on a built-in sample. `feedline train` is the same command.

Flags
  -m, --multirun  one run for each combination of comma-separated values
  --cfg job       print the composed settings and stop
  -h, --help      this page; after dataset=csv or model=mlp it has their keys too
"""
# A line of YAML: its indent, key, value and comment.
_SETTING = re.compile(r"( *)(\w+):\s*([^#]*?)\s*(?:# (.*))?")
# The keys of other groups are listed only once the command line makes a choice for them.
_ALWAYS_LISTED = {"loader": "default", "optimizer": "adamw", "trainer": "default"}
#: A key's name, its default and its comment.
_Key = tuple[str, str, str]


def help_page(overrides: list[str]) -> str:
    lines = [_INTRODUCTION, "Choices", *_choice_lines()]
    return "\n".join([*lines, "", "Keys, with their defaults", *training_keys(overrides)])


def training_keys(overrides: list[str]) -> list[str]:
    lines = [key_line("trust=false", "true runs any code that a stored run names")]
    return lines + [key_line(f"{key}={value}", comment) for key, value, comment in _keys(overrides)]


def inference_keys(overrides: list[str]) -> list[str]:
    lines = [
        key_line(key, comment)
        for key, _, comment in _keys(overrides)
        # `input` takes the place of the paths.
        if may_be_set_for_inference(key) and not key.endswith("path")
    ]
    return [*lines, "", "After dataset=csv or the like, this page has that format's keys too."]


def key_line(key: str, meaning: str) -> str:
    return f"  {key:<36} {meaning}".rstrip()


def _keys(overrides: list[str]) -> list[_Key]:
    keys = _keys_in(groups.PRIMARY_FILE, "")
    chosen = {key_of(override): override.partition("=")[2] for override in overrides}
    chosen = _ALWAYS_LISTED | chosen
    for group in groups.GROUPS:
        if file := groups.choices(group).get(chosen.get(group, "")):
            keys += _keys_in(file, f"{group}.")
    return keys


def _choice_lines() -> list[str]:
    lines = []
    for group in groups.GROUPS:
        for name, file in groups.choices(group).items():
            if name != "default":
                override = f"{group}={name}"
                lines.append(f"  {override:<25} {groups.summary_of(file)}")
    return lines


def _keys_in(file: Path, prefix: str) -> list[_Key]:
    """The file is read as text, since a YAML parser would drop the comments."""
    keys = []
    section = ""
    for line in file.read_text(encoding="utf-8-sig").splitlines():
        match = _SETTING.fullmatch(line)
        if not match:
            continue
        indent, name, value, comment = match.groups(default="")
        if not indent:
            section = "" if value else f"{name}."
        if value and section != "hydra.":
            keys.append((f"{prefix}{section}{name}", value, comment))
    return keys
