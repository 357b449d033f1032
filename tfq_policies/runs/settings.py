"""Declares, checks, reads and writes the fields of `Config`."""

import ast
import contextlib
import copy
import dataclasses
import difflib
import functools
import operator
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from tfq_policies.errors import ConfigError
from tfq_policies.system import atomic

_COURSE = tuple[float, float, int]
Schedule = float | _COURSE

AUTO = "auto"
_LARGEST_COUNT = 2**53
# What other libraries call a setting, where the spelling gives no hint.
_NAMES_ELSEWHERE = {
    "lr": "learning_rate",
    "buffer_size": "replay_capacity",
    "net_arch": "hidden",
    "fc_layer_params": "hidden",
    "tau": "target_update_tau",
    "train_freq": "steps_per_round",
    "gradient_steps": "updates_per_round",
}


class Default(int):
    """A whole number that the user left alone, so that a kind of task may choose another."""


def setting(default: Any, doc: str, low: float = -sys.float_info.max, high: float = sys.float_info.max) -> Any:
    """Declares a field. Each number in its value, but for a schedule's length, lies from `low` to `high`.

    One whose default is "auto" may be that too, and has its declared type once a run has resolved it.
    """
    metadata = {"doc": doc, "range": (low, high), "is_auto": default == AUTO}
    default = Default(default) if type(default) is int else default
    is_hashable = not isinstance(default, Mapping)
    return dataclasses.field(default_factory=lambda: copy.copy(default), hash=is_hashable, metadata=metadata)


def check_keys(cls: Any, values: Mapping[str, Any]) -> None:
    """Refuses a key that is not a field, and suggests the nearest."""
    known = [field.name for field in dataclasses.fields(cls)]
    for key in (key for key in values if key not in known):
        if isinstance(values[key], Mapping) and set(values[key]) & set(known):
            raise ConfigError(f"Settings are flat keys. Remove the [{key}] heading.")
        nearest = difflib.get_close_matches(_NAMES_ELSEWHERE.get(key, key.lower()), known, n=1, cutoff=0.75)
        raise ConfigError(f"Unknown setting {key!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else ""))


def plain_type(field: dataclasses.Field) -> Any:
    """Returns a field's type, without the user's own code that it may also be."""
    options = typing.get_args(field.type)
    plain = [option for option in options if typing.get_origin(option) is not Callable]
    return field.type if len(plain) == len(options) else functools.reduce(operator.or_, plain)


def is_code(value: Any) -> bool:
    """Says whether a value is a function, a class or an object of one's own, rather than data."""
    return callable(value) or not (
        isinstance(value, str | int | float | list | tuple | Mapping | None) or hasattr(value, "tolist")
    )


def checked(field: dataclasses.Field, value: Any) -> Any:
    """Returns `value` as the field's type, if it is one and in range."""
    kind = plain_type(field)
    if isinstance(value, Default) or (field.metadata["is_auto"] and isinstance(value, str) and value == AUTO):
        return value
    if kind is not field.type and (is_code(value) or (isinstance(value, str) and re.search("[:<]", value))):
        return value
    value, is_schedule = _without_numpy(value), _COURSE in typing.get_args(kind)
    if is_schedule and isinstance(value, Mapping) and set(value) == {"start", "end", "length"}:
        value = (value["start"], value["end"], value["length"])
    if kind == tuple[int, ...] and isinstance(value, int):
        value = (value,)
    try:
        value = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"{field.name} must be {describe(kind)}, but is {value!r}.") from None
    low, high = field.metadata["range"]
    has_length = is_schedule and isinstance(value, tuple)
    if has_length and not 0 <= value[2] <= _LARGEST_COUNT:
        raise ConfigError(f"The length of the schedule {field.name} must be 0 or more, but is {value[2]}.")
    for number in _numbers(value[:2] if has_length else value):
        top = min(high, _LARGEST_COUNT) if isinstance(number, int) else high
        if not low <= number <= top:
            raise ConfigError(
                f"{field.name} must be {describe_range(low, top if number > top else high)}, but is {value}."
            )
    return value


def _without_numpy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_numpy(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, tuple):
        for item in value:
            yield from _numbers(item)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield value


def describe(kind: Any) -> str:
    """Says in words what a field of this type takes."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if kind == _COURSE:
        return "[start, end, length]"
    if origin is Literal:
        return " or ".join(map(repr, options))
    if origin is tuple:
        return "a list of whole numbers" if options[0] is int else "a list of [filters, kernel, stride]"
    if origin is typing.Union:
        return " or ".join(map(describe, options))
    return {int: "a whole number", float: "a number", bool: "true or false", str: "a string"}.get(kind, "a table")


def describe_range(low: float, high: float) -> str:
    """Says in words which numbers lie from `low` to `high`."""
    if low <= -sys.float_info.max:
        return "a finite number"
    if 0 < low < 1e-9:
        return "above 0" + (f" and at most {high:,}" if high < sys.float_info.max else "")
    return f"between {low:,} and {high:,}" if high < sys.float_info.max else f"{low:,} or more"


def read(path: Path) -> dict[str, Any]:
    """Returns the keys of a TOML file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.toml.decode(text)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it with that encoding.") from None
    except msgspec.DecodeError as error:
        # The line's repr shows what the eye misses, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(place[1]) - 1][:100]) if place else ""
        raise ConfigError(f"{path} is not valid TOML: {error}{line}.") from None


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Names the file that a bad setting came from."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def parse_assignment(text: str) -> tuple[str, Any]:
    """Splits `key=value`. The value is TOML, a Python literal, or else a string that needs no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ConfigError(f"A setting is written as KEY=VALUE, but got {text!r}.")
    for parse in (lambda text: msgspec.toml.decode(f"value = {text}")["value"], ast.literal_eval, float):
        with contextlib.suppress(msgspec.DecodeError, SyntaxError, TypeError, ValueError):
            return key, parse(value)
    return key, value


def write(values: Mapping[str, Any], path: Path) -> None:
    """Writes plain values to a TOML file, whole or not at all."""
    with atomic.replacing(path) as new:
        new.write_bytes(msgspec.toml.encode(values))


def plain(key: str, value: Any) -> Any:
    """Returns a setting as it comes back from a TOML file."""
    value = _stand_in(value) if is_code(value) else value
    try:
        return msgspec.toml.decode(msgspec.toml.encode({key: value}, enc_hook=_stand_in))[key]
    except TypeError as error:
        raise ConfigError(f"{key} cannot be written as TOML: {error}.") from None


def _stand_in(value: Any) -> Any:
    if isinstance(value, Default):
        return int(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    # No import path, so that a resumed run cannot make a new one with other arguments.
    return f"<a {type(value).__qualname__} object>"
