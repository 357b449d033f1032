"""The Python values that a trace freezes: a layer's `trainable`, or whatever a user's function reads."""

import collections
import functools
import inspect
import itertools
import operator
import pickle
import random
import sys
import types
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import tensorflow as tf

_LIBRARIES = {"numpy", "tensorflow", "tensorflow_probability", "tf_agents", "tf_keras", "tfq_policies", "gin"}
_SETTINGS = (tf.keras.optimizers.schedules.LearningRateSchedule, tf.keras.regularizers.Regularizer)
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# Looking at more than this on each call would cost what compiling saves.
_MOST_ITEMS, _MOST_BYTES = 1000, 2**16
_MISSING = object()

type Names = frozenset[str]


class PythonState:
    """The values that layers, policies, optimizers and functions can reach, as they stand now.

    Of a library's object, these are its settings. Of a user's function, they are the variables and attributes
    that its code names, and those of the functions that it names in turn.
    """

    def __init__(self, *roots: Any) -> None:
        self._seen: set[tuple[int, Names]] = set()
        self._namespaces: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._sequences: list[tuple[Any, list[Any]]] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._generators: list[Any] = []
        self._visit_all(roots, frozenset())
        self._draws = self._generator_states()

    def with_attributes(self, owner: object, names: Iterable[str]) -> Self:
        """Adds some attributes of `owner`, with what they reach."""
        self._visit_all(self._watch(vars(owner), names), frozenset())
        return self

    def has_changed(self) -> bool:
        """Says whether any value has been replaced since. It takes microseconds."""
        return (
            not _are_same(map(dict.get, self._namespaces, self._keys, itertools.repeat(_MISSING)), self._values)
            or any(cell.cell_contents is not value for cell, value in self._cells)
            or any(len(now) != len(then) or not _are_same(now, then) for now, then in self._sequences)
            or any(array.tobytes() != content for array, content in self._arrays)
        )

    def has_drawn(self) -> bool:
        """Says whether a random number has been drawn in Python since."""
        return self._generator_states() != self._draws

    def restore(self) -> None:
        """Takes back what tracing did to these values, such as counting a call or storing a symbolic tensor."""
        for namespace, key, value in zip(self._namespaces, self._keys, self._values, strict=True):
            if value is _MISSING:
                namespace.pop(key, None)
            else:
                namespace[key] = value
        for cell, value in self._cells:
            cell.cell_contents = value
        for sequence, items in self._sequences:
            if not _are_same(sequence, items) or len(sequence) != len(items):
                sequence.clear()
                sequence.extend(items)

    def _generator_states(self) -> bytes:
        return pickle.dumps([random.getstate(), np.random.get_state(), *self._generators])

    def _watch(self, namespace: dict[Any, Any], keys: Iterable[Any]) -> list[Any]:
        keys = list(itertools.islice(keys, _MOST_ITEMS))
        values = [namespace.get(key, _MISSING) for key in keys]
        self._namespaces += [namespace] * len(keys)
        self._keys += keys
        self._values += values
        return values

    def _visit_all(self, values: Iterable[Any], names: Names) -> None:
        for value in values:
            if (id(value), names) not in self._seen and not tf.is_tensor(value):
                self._seen.add((id(value), names))
                self._visit(value, names)

    def _visit(self, value: Any, names: Names) -> None:
        """Watches what `value` holds, for code that mentions the attributes `names`."""
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._visit_method(value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            arguments = [*value.args, *value.keywords.values()]
            self._visit_all([value.func, *arguments], _names_in(getattr(value.func, "__code__", None)))
        elif isinstance(value, dict):
            entries = getattr(value, "__wrapped__", value)  # TensorFlow tracks a dict through a proxy.
            self._visit_all(self._watch(entries, entries), names)
        elif isinstance(value, list | collections.deque | tuple):
            if len(value) <= _MOST_ITEMS:
                items = getattr(value, "_storage", value)  # TensorFlow tracks a list through a wrapper.
                self._sequences += [] if isinstance(items, tuple) else [(items, list(items))]
                self._visit_all(value, names)
        elif isinstance(value, np.ndarray):
            self._arrays += [(value, value.tobytes())] if value.nbytes <= _MOST_BYTES else []
        elif isinstance(value, _GENERATORS):
            self._generators += [] if isinstance(value, random.SystemRandom) else [value]
        elif isinstance(value, types.ModuleType):
            if _is_users(value.__name__):
                self._visit_all(self._watch(vars(value), names & vars(value).keys()), names)
        elif isinstance(getattr(value, "__dict__", None), dict):
            self._visit_object(value, names)

    def _visit_function(self, function: types.FunctionType) -> None:
        if not _is_users(function.__globals__.get("__name__", "")):
            return
        names = _names_in(function.__code__)
        cells = [(cell, cell.cell_contents) for cell in function.__closure__ or () if _is_filled(cell)]
        self._cells += cells
        found = self._watch(function.__globals__, names & function.__globals__.keys())
        self._visit_all([*found, *(value for _, value in cells), *(function.__defaults__ or ())], names)

    def _visit_method(self, function: Any, owner: object) -> None:
        if isinstance(function, types.FunctionType) and _is_users(function.__globals__.get("__name__", "")):
            self._visit_all([function, owner], _names_in(function.__code__))

    def _visit_object(self, value: Any, names: Names) -> None:
        attributes, is_optimizer = vars(value), hasattr(type(value), "apply_gradients")
        is_part = is_optimizer or isinstance(value, (tf.Module, *_SETTINGS))
        if is_part:
            settings = [name for name, held in attributes.items() if _is_setting(name, held, is_optimizer)]
            parts = [held for held in attributes.values() if isinstance(held, tf.Module)]
            layers = list(value._flatten_layers()) if isinstance(value, tf.keras.layers.Layer) else []
            self._visit_all([*self._watch(attributes, settings), *parts, *layers], frozenset())
        members = {name: held for kind in _users_classes(value) for name, held in vars(kind).items()}
        self._visit_all(self._watch(attributes, names & (attributes.keys() | members.keys())), names)
        for name, member in members.items():
            if name == "__call__" or name in names or (is_part and name not in ("__init__", "build")):
                self._visit_method(member.fget if isinstance(member, property) else member, value)


def _are_same(now: Iterable[Any], then: Iterable[Any]) -> bool:
    return all(map(operator.is_, now, then, strict=False))


def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def _users_classes(value: object) -> list[type]:
    return [kind for kind in reversed(type(value).__mro__) if _is_users(kind.__module__)]


def _is_setting(name: str, value: Any, is_optimizer: bool) -> bool:
    """Says whether an attribute of a library's object steers it, as opposed to caching or tracking something."""
    if not name.startswith("_") or name in ("_trainable", "_hyper"):
        return True
    is_plain = isinstance(value, int | float) or callable(value)
    return is_optimizer and is_plain and not name.startswith("_self_")


def _names_in(code: types.CodeType | None) -> Names:
    if code is None:
        return frozenset()
    return frozenset(code.co_names).union(*map(_names_in, filter(inspect.iscode, code.co_consts)))


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()  # Against an empty cell, the contents are not compared.
