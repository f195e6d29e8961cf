"""Where a piece of code comes from: a run folder, the user, a package or the standard library."""

import inspect
import site
import sys
import sysconfig
from enum import Enum, auto
from functools import cache, partial
from importlib.machinery import ModuleSpec
from pathlib import Path

from feedline.files.system import is_file
from feedline.plugins.search import BUNDLED, is_bundled

#: The file, relative to a folder, that makes it the folder of a run.
RUN_MARKER = ".hydra/config.yaml"
# A checkout is often the working directory, but these folders of it are not the user's code.
_CHECKOUT_FOLDERS = (BUNDLED / "tests", BUNDLED / "benchmarks")


class Origin(Enum):
    RUN_FOLDER = auto()
    #: The working directory, or the script that is running.
    USER = auto()
    INSTALLED = auto()
    STANDARD_LIBRARY = auto()


def origin_of_file(file: Path, run_folder: Path | None) -> Origin:
    """Any run's folder counts as `RUN_FOLDER`, since a sweep's runs come together."""
    real_file = file.resolve()
    # Python's own folders come first, since an environment may lie inside any of the others.
    if any(map(real_file.is_relative_to, _package_folders())):
        return Origin.INSTALLED
    if real_file.is_relative_to(_standard_library()):
        return Origin.STANDARD_LIBRARY
    if is_bundled(real_file):
        return Origin.INSTALLED
    # A link may lead into a run folder, or out of one.
    spellings = (real_file, file.absolute())
    if any(is_in_a_run(spelling, run_folder) for spelling in spellings):
        return Origin.RUN_FOLDER
    is_here = any(spelling.is_relative_to(Path.cwd()) for spelling in spellings)
    if is_here and not any(map(real_file.is_relative_to, _CHECKOUT_FOLDERS)):
        return Origin.INSTALLED if "site-packages" in real_file.parts else Origin.USER
    return Origin.INSTALLED


def is_in_a_run(path: Path, run_folder: Path | None) -> bool:
    """Whether an absolute path lies in this run, or in another below the working directory."""
    if run_folder and path.is_relative_to(run_folder.resolve()):
        return True
    here = Path.cwd()
    folders_below_here = [folder for folder in (path, *path.parents) if here in folder.parents]
    return any(is_file(str(folder / RUN_MARKER)) for folder in folders_below_here)


def origin_of_spec(spec: ModuleSpec, run_folder: Path | None) -> Origin:
    """Of a module that need not have been imported."""
    if spec.has_location and spec.origin:
        return origin_of_file(Path(spec.origin), run_folder)
    return _origin_by_name(spec.name)


def origin_of_module(name: str, run_folder: Path | None) -> Origin:
    """Of a module that has been imported."""
    # Asking a lazy module for an attribute could make it import something.
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    origin = _origin_by_name(name)
    if isinstance(file, str) and Path(file).is_absolute():
        origin = origin_of_file(Path(file), run_folder)
    is_script = name in ("__main__", "__mp_main__")
    return Origin.USER if is_script and origin is not Origin.RUN_FOLDER else origin


def defining_module(value: object) -> str | None:
    """The name of the module that has the code of a module, a class, a function or an object."""
    while isinstance(value, partial):
        value = value.func
    if inspect.ismodule(value):
        return value.__name__
    name = getattr(value, "__module__", None)
    if isinstance(name, str):
        return name
    # A compiled method knows only its class or its object.
    owner = getattr(value, "__objclass__", None) or getattr(value, "__self__", None)
    if owner is None:
        return None
    is_definition = inspect.ismodule(owner) or inspect.isclass(owner)
    return defining_module(owner if is_definition else type(owner))


def _origin_by_name(name: str) -> Origin:
    is_standard = name.partition(".")[0] in (*sys.stdlib_module_names, *sys.builtin_module_names)
    return Origin.STANDARD_LIBRARY if is_standard else Origin.INSTALLED


@cache
def _package_folders() -> list[Path]:
    folders = [Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())]
    # On Windows the list also has the environment's own folder, which holds the standard library.
    return [folder.resolve() for folder in folders if folder.name.endswith("-packages")]


@cache
def _standard_library() -> Path:
    return Path(sysconfig.get_path("stdlib")).resolve()
