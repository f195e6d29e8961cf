"""Finds a dataset's or a model's file: in the working directory first, then among the bundled."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from feedline.errors import FeedlineError, listing, suggestion

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/, datasets/ and models/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def folders(name: str) -> list[Path]:
    return list(dict.fromkeys([Path.cwd().resolve() / name, BUNDLED / name]))


def import_plugin(registry: str, name: str, needs: str) -> ModuleType:
    """Import `<registry>/<name>.py`, and no other file there. It must define `needs`."""
    files = {
        file.stem: file
        for folder in reversed(folders(registry))
        for file in folder.glob("[!_]*.py")
    }
    if name not in files:
        raise FeedlineError(
            f"There is no {registry}/{name}.py.{suggestion(name, files)} "
            f"The choices are {listing(sorted(files), 30)}."
        )
    # The working directory may have changed since the last call.
    package = importlib.import_module(f"{__name__}.{registry}")
    package.__path__ = [str(folder) for folder in folders(registry)]
    dotted = f"{package.__name__}.{name}"
    if dotted in sys.modules and sys.modules[dotted].__file__ != str(files[name]):
        del sys.modules[dotted]
    importlib.invalidate_caches()
    module = importlib.import_module(dotted)
    if not any(hasattr(module, function) for function in needs.split(" or ")):
        raise FeedlineError(
            f"{files[name]} defines no function named {needs}. Add it or, if the file is not "
            "meant for feedline, run from another folder."
        )
    return module
