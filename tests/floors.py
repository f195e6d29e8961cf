"""Prints the lowest versions that pyproject.toml allows, as constraints for an installer.

They are exact, so a floor that cannot be installed fails, and no later version stands in for it.
"""

import tomllib
from itertools import chain
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"

if __name__ == "__main__":
    project = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        if ">=" in requirement:
            print(requirement.replace(">=", "=="))
