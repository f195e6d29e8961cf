"""Finds tasks and field codecs. Each is a class, in a file that is named like it.

Many projects have a folder called `tasks` or `fields` for other ends. So a file there counts only
if its text defines such a class, and it is imported only when it is asked for by name.
"""

import inspect
import re
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from feedline.errors import FeedlineError
from feedline.plugins.search import PACKAGE, import_file


@dataclass(frozen=True)
class ClassRegistry:
    #: The folder in the working directory that holds the user's files.
    folder: str
    #: The package below `feedline` that holds the bundled ones.
    package: str
    #: How the name of the base class ends.
    suffix: str

    def names(self) -> list[str]:
        files = Path(self.folder).glob("*.py")
        users = [file.stem for file in files if self._defines_class(file)]
        return sorted({*self._bundled_modules, *users})

    def users_file(self, name: str) -> Path | None:
        file = Path.cwd().resolve() / self.folder / f"{name}.py"
        return file if name.isidentifier() and self._defines_class(file) else None

    def load(self, name: str, base: type) -> type[Any] | None:
        """The subclass of `base` in the file of this name. The user's file hides a bundled one."""
        if file := self.users_file(name):
            return _subclass_in(import_file(self.folder, file), base)
        if name in self._bundled_modules:
            return _subclass_in(import_module(self._bundled_modules[name]), base)
        return None

    def bundled(self, base: type) -> dict[str, type[Any]]:
        return {
            name: _subclass_in(import_module(module), base)
            for name, module in self._bundled_modules.items()
        }

    @cached_property
    def _bundled_modules(self) -> dict[str, str]:
        """A bundled one is a file, or a folder with the class in one of its files."""
        root = PACKAGE.joinpath(*self.package.split("."))
        modules = {}
        for file in filter(self._defines_class, sorted(root.rglob("*.py"))):
            if b"@abstractmethod" in file.read_bytes():
                continue  # It is only a base for others.
            parts = file.relative_to(root).with_suffix("").parts
            modules[parts[0]] = ".".join(["feedline", self.package, *parts])
        return modules

    def _defines_class(self, file: Path) -> bool:
        text = file.read_bytes() if file.is_file() else b""
        definition = rb"(?m)^class \w+\([\w.]*%b\b" % self.suffix.encode()
        return b"feedline" in text and re.search(definition, text) is not None


def _subclass_in(module: ModuleType, base: type) -> type[Any]:
    """The last one that the module defines itself."""
    defined = [
        value
        for value in vars(module).values()
        if inspect.isclass(value)
        and issubclass(value, base)
        and value.__module__ == module.__name__
    ]
    if not defined:
        raise FeedlineError(f"{module.__file__} defines no subclass of {base.__name__}.")
    return defined[-1]


TASKS = ClassRegistry("tasks", "tasks", "Task")
FIELD_CODECS = ClassRegistry("fields", "data.fields", "Codec")
