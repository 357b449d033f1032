"""Checks the settings that describe a task, and finds the code that they name. It does not import TensorFlow."""

from collections.abc import Mapping
from typing import Any

from tfq_policies.errors import ConfigError


def checked(key: str, value: Any) -> Any:
    """Returns a list of wrappers or of observation keys as a tuple. One entry may stand alone."""
    if key == "eval_wrappers" and value == "same":
        return value
    entries = tuple(value) if isinstance(value, list | tuple) else (value,)
    if key.endswith("wrappers"):
        if not all(map(_is_wrapper, entries)):
            example = '["module:name", {TimeLimit = {max_episode_steps = 50}}]'
            raise ConfigError(f"{key} must be a list such as {example}, but is {value!r}.")
    elif not all(isinstance(entry, str) for entry in entries):
        raise ConfigError(f"{key} must be a list of strings, but is {value!r}.")
    return entries


def _is_wrapper(entry: Any) -> bool:
    if isinstance(entry, Mapping):
        return [(type(name), isinstance(arguments, Mapping)) for name, arguments in entry.items()] == [(str, True)]
    return isinstance(entry, str) or callable(entry)


def named_code(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of a stored run's task settings that would import a module or write files when it is rebuilt.

    Ids without a module and Gymnasium's own wrappers, given by their bare names, do neither.
    """

    def is_code(entry: Any) -> bool:
        name = next(iter(entry)) if isinstance(entry, Mapping) else entry
        return not (isinstance(name, str) and name.isidentifier() and name != "RecordVideo")

    named = {key: values[key] for key in ("wrappers", "eval_wrappers") if values[key] != "same"}
    code = {key: entries for key, entries in named.items() if any(map(is_code, entries))}
    return code | ({"eval_env": values["eval_env"]} if {":", "<"} & set(values["eval_env"]) else {})
