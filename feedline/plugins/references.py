"""The user's own code, named in a config as `module:callable` or `module:callable(arguments)`."""

import ast
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

from feedline.errors import FeedlineError, suggestion

# A colon ends the module's name. Without a colon, the last dot does, as in `torch.nn.MSELoss`.
_REFERENCE = re.compile(
    r"(?P<module>[\w.]+?)(?::|\.(?=\w+(?:\(|$)))(?P<name>[\w.]+)(?P<call>\(.*\))?"
)
_HANDED_OVER = "<from Python: "


def resolve_reference(reference: object, key: str) -> Any:
    """What `reference` names, with its arguments bound. An object stands for itself."""
    if not isinstance(reference, str):
        return reference
    if reference.startswith(_HANDED_OVER):
        raise FeedlineError(
            f"{key} was an object handed to feedline.train. "
            "Resume from Python, and hand it over again."
        )
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise FeedlineError(f"{key}={reference} is not of the form module:callable.")
    target = _import(match["module"], match["name"], key)
    return _bind(target, match["call"], key) if match["call"] else target


def resolve_callable(reference: object, key: str) -> Callable[..., Any]:
    """A function, ready to call: a class, or a factory without arguments, is called first."""
    target = resolve_reference(reference, key)
    if not callable(target):
        raise FeedlineError(f"{key}: {name_of(reference)} cannot be called.")
    return call_factory(target, key) if _is_factory(target) else target


def _is_factory(target: Callable[..., Any]) -> bool:
    """A loss, a metric or a transform needs arguments, so what needs none must be making one."""
    definition = without_arguments(target)
    if inspect.isclass(definition):
        return True
    if not inspect.isfunction(definition):
        return False
    parameters = inspect.signature(target).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


def without_arguments(target: object) -> object:
    """The class or function itself, if `resolve_reference` has bound arguments to it."""
    return target.func if isinstance(target, partial) else target


def call_factory(factory: Callable[..., Any], key: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call it, and report arguments that do not fit as a mistake in `key`."""
    try:
        inspect.signature(factory).bind(*arguments, **keywords)
    except TypeError as error:
        raise FeedlineError(
            f"{key}: {name_of(factory)}: {error}. "
            f"Arguments go in brackets: '{key}=module:Name(argument=1)'."
        ) from None
    except ValueError:
        pass  # Compiled code may have no signature.
    return factory(*arguments, **keywords)


def name_of(reference: object) -> str:
    """The short name of a reference or an object, for messages and for columns."""
    if isinstance(reference, str):
        return re.split(r"[:.]", reference.partition("(")[0])[-1]
    definition = without_arguments(reference)
    return getattr(definition, "__name__", type(definition).__name__).strip("<>")


def placeholder(handed_over: object) -> str:
    """How an object appears in a saved config."""
    return f"{_HANDED_OVER}{name_of(handed_over)}>"


def _import(module_name: str, name: str, key: str) -> Any:
    # The installed command, unlike a script, does not start with the working directory in reach.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except ModuleNotFoundError as error:
        raise FeedlineError(
            f"{key}: no module named {error.name} in {Path.cwd()} or among the installed packages."
        ) from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        hint = suggestion(name, dir(module))
        raise FeedlineError(f"{key}: {module_name} has no {name}.{hint}") from None


def _bind(function: Callable[..., Any], brackets: str, key: str) -> Callable[..., Any]:
    try:
        node = ast.parse(f"function{brackets}", mode="eval").body
        assert isinstance(node, ast.Call)
        arguments = [ast.literal_eval(argument) for argument in node.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
        return partial(function, *arguments, **keywords)
    except (SyntaxError, ValueError, TypeError):
        raise FeedlineError(f"{key}: the arguments {brackets} must be Python literals.") from None
