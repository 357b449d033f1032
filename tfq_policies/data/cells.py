"""Reads a column of a table as numbers, flags, categories or times. A cell that does not fit is refused by its row."""

import warnings

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from tfq_policies.data import steps

_FLAGS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), "1"),
    **dict.fromkeys(("false", "falsch", "faux", "falso"), "0"),
}
_ANSWERS = {"yes": "1", "no": "0", "y": "1", "n": "0", "t": "1", "f": "0"}
_NO_VALUE = ("", "nan", "n/a", "#n/a", "null", "<na>")


def refuse_where(is_bad: pd.Series | np.ndarray, column: pd.Series, problem: str) -> None:
    """Refuses the first bad cell. `problem` may show its value as `{!r}`."""
    if (rows := np.flatnonzero(is_bad)).size:
        cause = f"the column {column.name!r} {problem.format(str(column.iloc[rows[0]]))}"
        steps.refuse(f"Row {column.index[rows[0]]}", cause, len(rows))


def trimmed(column: pd.Series) -> pd.Series:
    """Returns the cells as text, without the spaces around it and with accents in their usual encoding."""
    return column.astype("str").str.strip().str.normalize("NFC")


def text(column: pd.Series) -> pd.Series:
    """Returns the `trimmed` cells. A missing one is refused."""
    cells = trimmed(column)
    refuse_where(cells.isna() | cells.str.lower().isin(_NO_VALUE), column, "has no value")
    return cells


def words(column: pd.Series) -> pd.Series:
    """Returns the `text` of a category, and refuses a second spelling of one word."""
    cells = text(column)
    distinct = cells.value_counts().index.to_series()
    others = distinct[distinct.str.normalize("NFKC").str.casefold().duplicated() & (distinct.str.len() > 1)]
    refuse_where(cells.isin(others), column, "has {!r}, which other rows spell with other capitals. Make them agree")
    return cells


def parsed(column: pd.Series) -> pd.Series:
    """Returns the cells as numbers, true as 1 and false as 0, and NaN where a cell is none of those."""
    if types.is_numeric_dtype(column):
        return column.astype("float64")
    cells = column.astype("str").str.normalize("NFKC").str.lower().str.replace("[\\s'\u2019]", "", regex=True)
    cells = cells.str.replace("\u2212", "-").replace(_FLAGS)
    # "1,234" is a thousand only where the column shows that its commas group digits, and "1.234" likewise.
    if column.attrs.get("decimal") == "," and cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?|[^.]*").all():
        cells = cells.str.replace(".", "").str.replace(",", ".")
    elif cells.str.contains(r",\d{3}[.,]").any() or cells.str.contains(".", regex=False).any():
        cells = cells.where(~cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"), cells.str.replace(",", ""))
    elif not cells.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}|[^,]*").all():
        cells = cells.str.replace(",", ".")
    return pd.to_numeric(cells, errors="coerce").astype("float64")


def is_numeric(column: pd.Series) -> bool:
    """Says whether a column is meant as numbers, even if some of its cells fail to be one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if types.is_numeric_dtype(column):
        return True
    cells = trimmed(column.dropna().iloc[:: len(column) // 10_000 + 1]).str.lower()
    cells = cells[~cells.isin(_NO_VALUE)]
    # Money and percentages count, so that they are refused and do not become categories.
    looks_so = cells.str.fullmatch("[-+\u2212($€£ ]*[\\d.,' \u00a0\u202f]*\\d[%$€£) \u00a0]*")
    return bool((parsed(cells).notna() | looks_so).mean() > 0.5 or cells.empty)


def numbers(column: pd.Series) -> np.ndarray:
    values = parsed(column).to_numpy()
    if not np.isfinite(values).all():
        text(column)
        refuse_where(~np.isfinite(values), column, "has {!r}, which is not a plain, finite number")
    return values


def flags(column: pd.Series) -> np.ndarray:
    values = parsed(column if types.is_numeric_dtype(column) else trimmed(column).str.lower().replace(_ANSWERS))
    values = values.to_numpy()
    if (is_bad := (values != 0) & (values != 1)).any():
        text(column)
        refuse_where(is_bad, column, "has {!r}, but must be true or false, or 1 or 0")
    return values == 1


def ranks(column: pd.Series) -> np.ndarray:
    """Returns integers that sort as the cells do, whether those are numbers or text."""
    if types.is_integer_dtype(column) and not column.hasnans:
        return column.to_numpy(np.int64)
    return pd.factorize(numbers(column) if types.is_numeric_dtype(column) else text(column), sort=True)[0]


def time_ranks(column: pd.Series) -> np.ndarray:
    """Returns integers that sort as the cells do, whether those are numbers, dates or times."""
    if types.is_numeric_dtype(column):
        return ranks(column)
    if is_numeric(column) and not parsed(column).hasnans:
        return ranks(parsed(column))
    cells = text(column)
    with warnings.catch_warnings(action="ignore"):
        forms = [guess_datetime_format(cells.iloc[0], dayfirst) for dayfirst in (False, True)]
    forms = ["ISO8601"] if cells.iloc[0][:4].isdigit() else [form for form in forms if form] or ["%H:%M:%S"]
    readings = [pd.to_datetime(cells, format=form, errors="coerce", utc=True) for form in forms]
    orders = [pd.factorize(times, sort=True)[0] for times in readings if not times.hasnans]
    if not orders:
        refuse_where(
            min(readings, key=lambda times: times.isna().sum()).isna(), column, "has {!r}, which is not a time"
        )
    refuse_where(orders[0] != orders[-1], column, "has {!r}, whose day and month are in doubt. Write it as 2026-01-31")
    return orders[0]
