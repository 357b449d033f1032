"""Acts when another library is imported, by whoever imports it, so that this package need not import it early."""

import copy
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tfq_policies.errors import MissingLibrary

type Hook = Callable[[ModuleType], AbstractContextManager[object]]


class _Finder:
    """Finds no module itself, but amends what the finders after it answer."""

    def __init__(self) -> None:
        self.hooks: dict[str, Hook] = {}
        self.advice: dict[str, str] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.hooks and name not in self.advice:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None and name in self.advice:
            raise MissingLibrary(self.advice[name], name=name)
        if spec and spec.loader and name in self.hooks:
            spec.loader = _hooked(spec.loader, self.hooks[name])
        return spec


def _hooked(loader: Any, hook: Hook) -> Any:
    def exec_module(module: ModuleType) -> None:
        with hook(module):
            loader.exec_module(module)

    hooked = copy.copy(loader)
    hooked.exec_module = exec_module
    return hooked


_FINDER = _Finder()
sys.meta_path.insert(0, _FINDER)


def around(name: str, hook: Hook) -> None:
    """Has the code of the module `name` run inside the context `hook(module)`, if it is imported later."""
    _FINDER.hooks[name] = hook


def explain_absence(name: str, advice: str) -> None:
    """Has an import of the module `name` raise `MissingLibrary(advice)` if it is not installed."""
    _FINDER.advice[name] = advice
