"""Rewrites docs/api.md from the signatures and docstrings of the public names.

python -m scripts.docs.document_api
"""

import ast
import dataclasses
import inspect
import itertools
import textwrap
from pathlib import Path

import tfq_policies

PAGE = Path(__file__).parents[2] / "docs/api.md"
SECTIONS = {
    "Jobs": ("training", "runs", "data", "environments", "export", "errors"),
    "Agents and replay": ("agents", "replay"),
    "Policies": ("policies", "exploration"),
    "Networks and heads": ("networks", "core"),
    "Action values": ("action_values",),
    "Distributions": ("distributions",),
}
INTRODUCTION = """# API reference

Everything here imports from `tfq_policies`. A class that TF-Agents or TensorFlow Probability also has keeps the methods
that they document. `scripts/docs/document_api.py` writes this page from the source.
"""


def _parameters(function: object) -> list[str]:
    """Returns the parameters as the source has them, without their types."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return [part for part in ast.unparse(arguments).split(", ") if part not in ("self", "cls")]


def _own_classes(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.startswith("tfq_policies")]


def _constructor(classes: list[type]) -> list[str]:
    if classes[0] is tfq_policies.Config:
        return ["**settings"]
    if dataclasses.is_dataclass(classes[0]):
        parts = inspect.signature(classes[0]).parameters.values()
        return [str(part.replace(annotation=part.empty)) for part in parts]
    for place, cls in enumerate(classes):
        if "__init__" in vars(cls):
            own = _parameters(cls.__init__)
            passes_on = own[:1] == ["*args"] and own[-1] == "**kwargs"
            return [*_constructor(classes[place + 1 :]), *own[1:-1]] if passes_on else own
    return []


def _entry(name: str) -> str:
    thing = getattr(tfq_policies, name)
    parameters = _constructor(_own_classes(thing)) if inspect.isclass(thing) else _parameters(thing)
    lines = textwrap.wrap(f"{name}({', '.join(parameters)})", 116, subsequent_indent="    ")
    lines += ["", *inspect.cleandoc(thing.__doc__).splitlines()]
    for key, member in vars(thing).items() if inspect.isclass(thing) else ():
        function = getattr(member, "__func__", member)
        is_described = inspect.isfunction(function) or isinstance(member, property)
        if is_described and not key.startswith("_") and function.__doc__:
            call = "" if isinstance(member, property) else f"({', '.join(_parameters(function))})"
            lines += ["", f".{key}{call}", textwrap.indent(inspect.cleandoc(function.__doc__), "    ")]
    return "\n".join([f"### {name}", "", "```text", *lines, "```", ""])


def page() -> str:
    areas = {name: getattr(tfq_policies, name).__module__.split(".")[1] for name in sorted(tfq_policies.__all__)}
    areas["use_one_thread"] = "training"
    sections = (
        [f"## {title}\n", *(_entry(name) for owner in owners for name, area in areas.items() if area == owner)]
        for title, owners in SECTIONS.items()
    )
    return "\n".join([INTRODUCTION, *itertools.chain.from_iterable(sections)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
