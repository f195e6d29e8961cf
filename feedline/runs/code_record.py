"""A copy and a hash of the user's own source files, so that an edit does not go unnoticed."""

import hashlib
import shutil
import sys
from pathlib import Path


def users_files() -> dict[str, Path]:
    """The modules that have been imported from the working directory, by their relative paths."""
    here = Path.cwd().resolve()
    own = (
        Path(__file__).resolve().parent.parent,
        Path(sys.prefix).resolve(),
        Path(sys.base_prefix).resolve(),
    )
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.startswith(str(here)) or name.endswith("_main__"):
            continue
        path = Path(file)
        is_installed = "site-packages" in path.parts or any(map(path.is_relative_to, own))

        if path.suffix == ".py" and path.is_file() and not is_installed:
            found[path.relative_to(here).as_posix()] = path
    return found


def keep_copies(folder: Path) -> dict[str, str]:
    """Copy the files into `folder`, and give their hashes."""
    files = users_files()
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    return {name: _hash(path) for name, path in files.items()}


def edited(hashes: dict[str, str]) -> list[str]:
    """The files here that differ from those that a run was trained with."""
    return [
        name
        for name, saved in hashes.items()
        if Path(name).is_file() and _hash(Path(name)) != saved
    ]


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
