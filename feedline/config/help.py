"""The `--help` page, made from the YAML files so that it cannot fall behind them."""

import re
from pathlib import Path

from feedline.config import groups
from feedline.config.overrides import key_of

_INTRODUCTION = """\
Point it at your data and get a trained model.

  python train.py dataset=imagefolder dataset.path=photos loader.num_workers=6
  python train.py dataset=csv dataset.path=churn.csv dataset.target=Churn
  python train.py -m optimizer.lr=1e-3,1e-2 model=mlp,cnn
  python train.py resume=outputs/RUN
  tensorboard --logdir outputs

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


def help_page(overrides: list[str]) -> str:
    lines = [_INTRODUCTION, "Choices", *_choice_lines()]
    lines += ["", "Keys, with their defaults", *_key_lines(groups.PRIMARY_FILE, "")]
    chosen = {key_of(override): override.partition("=")[2] for override in overrides}
    chosen = _ALWAYS_LISTED | chosen
    for group in groups.GROUPS:
        if file := groups.choices(group).get(chosen.get(group, "")):
            lines += _key_lines(file, f"{group}.")
    return "\n".join(lines)


def _choice_lines() -> list[str]:
    lines = []
    for group in groups.GROUPS:
        for name, file in groups.choices(group).items():
            if name != "default":
                override = f"{group}={name}"
                lines.append(f"  {override:<25} {groups.summary_of(file)}")
    return lines


def _key_lines(file: Path, prefix: str) -> list[str]:
    """The file is read as text, since a YAML parser would drop the comments."""
    lines = []
    section = ""
    for line in file.read_text(encoding="utf-8-sig").splitlines():
        match = _SETTING.fullmatch(line)
        if not match:
            continue
        indent, name, value, comment = match.groups(default="")
        if not indent:
            section = "" if value else f"{name}."
        if value and section != "hydra.":
            override = f"{prefix}{section}{name}={value}"
            lines.append(f"  {override:<36} {comment}".rstrip())
    return lines
