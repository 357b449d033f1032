"""Rewrites the table in docs/settings.md from the fields of `Config`.

python -m scripts.docs.document_settings
"""

import dataclasses
import json
import math
import sys
from pathlib import Path
from typing import Any

from tfq_policies.runs import settings
from tfq_policies.runs.config import Config, Factory
from tfq_policies.runs.resuming import CHANGEABLE

PAGE = Path(__file__).parents[2] / "docs/settings.md"
HEADER = "| Key | Default | Values | Meaning | May change on resume |\n|---|---|---|---|---|\n"


def _values(field: dataclasses.Field) -> str:
    if field.type is Factory:
        return "a string, or a callable in Python"
    if field.type is Any:
        return "a list"
    low, high = field.metadata["range"]
    limits = f"; {settings.describe_range(low, high)}" if low > -sys.float_info.max else ""
    return (
        settings.describe(kind := settings.plain_type(field)).replace("'", "`")
        + limits
        + ("" if kind is field.type else "; or [your own](extending.md)")
    )


def _row(field: dataclasses.Field, default: object) -> str:
    shown = "inf" if default == math.inf else json.dumps(default)
    cells = [f"`{field.name}`", f"`{shown}`", _values(field), field.metadata["doc"], "yes" * (field.name in CHANGEABLE)]
    return f"| {' | '.join(cells)} |\n"


def updated(page: str) -> str:
    """Returns the page with a new table, which is the last thing on it."""
    defaults = Config().to_dict()
    rows = [_row(field, defaults[field.name]) for field in dataclasses.fields(Config)]
    return page.partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
