"""Lets pysc2, last released in 2022, be imported on today's Python and protobuf."""

import ast
import contextlib
import importlib.machinery
import importlib.util
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tfq_policies.system import import_hooks

_INSTALL = (
    "pysc2 or a library that it needs is not installed. Install tfq-policies with its extra [sc2], and then:\n"
    "    pip install --no-deps pysc2==4.0.0"
)


def prepare() -> None:
    """Takes effect on the imports that follow, the user's own among them."""
    import_hooks.explain_absence("pysc2", _INSTALL)
    import_hooks.explain_absence("s2clientprotocol", _INSTALL)
    import_hooks.around("pysc2.lib.colors", _with_working_shuffle)
    import_hooks.around("s2clientprotocol", _with_rebuilt_messages)


@contextlib.contextmanager
def _with_working_shuffle(colors: Any) -> Iterator[None]:
    """pysc2 4.0 shuffles its viewer's palette with an argument that `random.shuffle` no longer takes."""
    yield

    def shuffled_hue(scale: int) -> Any:
        return colors.smooth_hue_palette(scale)[random.Random(0).sample(range(scale), scale)]

    colors.shuffled_hue = shuffled_hue


@contextlib.contextmanager
def _with_rebuilt_messages(package: ModuleType) -> Iterator[None]:
    """The game's protocol comes as modules so old that only protobuf's slow, pure-Python mode runs them.

    That mode would bind TensorFlow too. Each module holds its whole definition as bytes, so it is built from those.
    """
    yield
    for path in Path(package.__path__[0]).glob("*_pb2.py"):
        _rebuild(package, path)


def _rebuild(package: ModuleType, path: Path) -> None:
    from google.protobuf import descriptor_pb2, descriptor_pool
    from google.protobuf.internal import builder

    name = f"{package.__name__}.{path.stem}"
    if name in sys.modules or (definition := _definition(path)) is None:
        return
    for imported in descriptor_pb2.FileDescriptorProto.FromString(definition).dependency:
        _rebuild(package, path.with_name(f"{Path(imported).stem}_pb2.py"))
    module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    descriptor = vars(module)["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(definition)
    builder.BuildTopDescriptorsAndMessages(descriptor, name, vars(module))
    setattr(package, path.stem, module)


def _definition(path: Path) -> bytes | None:
    """Returns the bytes of `serialized_pb=_b("...")`, which a module from a newer compiler does not have."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.keyword("serialized_pb", ast.Call(args=[ast.Constant(str(text))])):
                return text.encode("latin1")
    return None
