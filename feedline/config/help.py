"""The `--help` page, made from the YAML files so that it cannot fall behind them."""

import re
from pathlib import Path

from feedline.config import groups
from feedline.config.overrides import key_of
from feedline.plugins.search import BUNDLED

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
_SETTING = re.compile(r"( *)(\w+):\s*([^#]*?)\s*(?:# (.*))?")


def help_page(overrides: list[str]) -> str:
    lines = [_INTRODUCTION, "Choices"]
    for group in groups.GROUPS:
        for name, file in groups.choices(group).items():
            if name != "default":
                lines.append(f"  {f'{group}={name}':<25} {groups.summary_of(file)}")
    chosen = {"loader": "default", "optimizer": "adamw", "trainer": "default"}
    chosen |= {key_of(item): item.partition("=")[2] for item in overrides}
    lines += ["", "Keys, with their defaults", *_settings(BUNDLED / "conf" / "config.yaml", "")]
    for group in groups.GROUPS:
        if own := groups.choices(group).get(chosen.get(group, "")):
            lines += _settings(own, f"{group}.")
    return "\n".join(lines)


def _settings(file: Path, prefix: str) -> list[str]:
    lines, section = [], ""
    for line in file.read_text(encoding="utf-8-sig").splitlines():
        if not (match := _SETTING.fullmatch(line)):
            continue
        indent, key, value, comment = match.groups(default="")
        if not indent:
            section = "" if value else f"{key}."
        if value and section != "hydra.":
            lines.append(f"  {f'{prefix}{section}{key}={value}':<36} {comment}".rstrip())
    return lines
