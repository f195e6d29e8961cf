"""Checks composed settings against their types, and words what is wrong."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from feedline.config.schema import NO_KEYS, Config, DatasetConfig
from feedline.errors import FeedlineError, suggestion

_PLAIN_TYPES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    NoneType: "null",
}


def check_config(settings: dict[str, Any]) -> Config:
    config: Config = _check_group(Config, settings, "")
    try:
        "x".encode(config.dataset.encoding)
    except LookupError:
        raise FeedlineError(
            f"dataset.encoding={config.dataset.encoding} is no encoding that Python knows. "
            "Usual ones are utf-8, cp1252, utf-16 and gbk."
        ) from None
    _check_split(config)
    return config


def _check_split(config: Config) -> None:
    split = config.split
    in_order = {
        "split.time": split.time,
        "split.shuffle=false": not split.shuffle and not config.dataset.window,
        "dataset.window": config.dataset.window,
    }
    at_random = {"split.group": split.group, "split.folds": split.folds}
    asked = [key for key, value in in_order.items() if value]
    if len(asked := asked + [key for key, value in at_random.items() if value][: len(asked)]) > 1:
        raise FeedlineError(f"{asked[0]} and {asked[1]} ask for different splits. Keep one.")
    if split.fold >= (split.folds or 1):
        raise FeedlineError(
            f"split.fold={split.fold} needs split.folds={split.fold + 1} or more: "
            "folds count from 0."
        )


def check_options(function: Callable[..., Any], options: dict[str, Any], group: str) -> dict:
    """A plug-in's keys, checked against the annotations of the function that takes them."""
    _, *parameters = inspect.signature(function).parameters.values()
    named = {item.name: item for item in parameters if item.kind is not item.VAR_KEYWORD}
    if len(named) == len(parameters):
        _refuse_unknown(options, named, f"{group}.")
    for name, parameter in named.items():
        if name not in options and parameter.default is parameter.empty:
            raise FeedlineError(f"{group}.{name} is not set. Give it in conf/{group}/.")
    hints = get_type_hints(function, include_extras=True)
    return {
        name: check_value(hints.get(name, Any), value, f"{group}.{name}")
        for name, value in options.items()
    }


def _check_group(schema: Any, settings: Any, prefix: str) -> Any:
    if not isinstance(settings, dict):
        raise FeedlineError(f"{prefix[:-1]} is a group of keys, and cannot be {settings!r}.")
    hints = get_type_hints(schema, include_extras=True)
    values: dict[str, Any] = {}
    if schema is DatasetConfig:
        hints = {name: hint for name, hint in hints.items() if name not in NO_KEYS}
        if isinstance(several := settings.get("target"), list):
            settings = settings | {"target": f"[{','.join(map(str, several))}]"}
    if hints.pop("options", None):
        values["options"] = {key: value for key, value in settings.items() if key not in hints}
    else:
        _refuse_unknown(settings, hints, prefix)
    for name, hint in hints.items():
        if name not in settings:
            raise FeedlineError(
                f"{prefix}{name} is not set. A YAML file that changes only some keys of a group "
                "starts with the file that it builds on, as in `defaults: [default]`."
            )
        if is_dataclass(hint):
            values[name] = _check_group(hint, settings[name], f"{name}.")
        else:
            values[name] = check_value(hint, settings[name], prefix + name)
    return schema(**values)


def _refuse_unknown(settings: dict[str, Any], known: dict[str, Any], prefix: str) -> None:
    for key in settings.keys() - known.keys():
        hint = suggestion(prefix + key, [prefix + name for name in known])
        raise FeedlineError(f"Unknown key {prefix}{key}.{hint}")


def check_value(hint: Any, value: Any, key: str) -> Any:
    for spelling in _spellings(value):
        try:
            return _adapter(hint).validate_python(spelling, strict=True)
        except ValidationError:
            continue
    choices = [
        str(choice)
        for option in _alternatives(hint)
        if get_origin(option) is Literal
        for choice in get_args(option)
    ]
    raise FeedlineError(
        f"{key}={value} is not valid: expected {_describe(hint)}.{suggestion(str(value), choices)}"
    )


def _spellings(value: Any) -> list[Any]:
    """The value, then what YAML's guess at its type may have hidden."""
    spellings = [value]
    if isinstance(value, float) and value.is_integer():
        spellings.append(int(value))
    if type(value) is int:
        spellings += [str(value), [str(value)]]
    if isinstance(value, str):
        spellings.append([value])
    if isinstance(value, list):
        spellings.append([str(item) if type(item) is int else item for item in value])
    if value is None:
        spellings.append([])
    return spellings


@cache
def _adapter(hint: Any) -> TypeAdapter:
    return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return ", ".join(map(str, arguments))
    if origin is Annotated:
        return getattr(arguments[1], "description", None) or _describe(arguments[0])
    if origin is list:
        return f"a list in brackets, each item {_describe(arguments[0])}"
    return _PLAIN_TYPES.get(hint, str(hint))
