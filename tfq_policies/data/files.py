"""Reads a CSV or Parquet file as a data frame whose index is the number of each row in the file."""

import csv
import io
import itertools
import re
import warnings
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from tfq_policies.data.arrays import TOO_LARGE
from tfq_policies.data.columns import Columns, plain
from tfq_policies.errors import DataError
from tfq_policies.system import memory

_HEAD_BYTES = 2**20
_HEAD_ROWS = 200
# A cell is in memory twice as a float64 while the table is read.
_BYTES_A_CELL = 16


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        shape = parquet.read_metadata(path)
        values = max(shape.num_columns * shape.num_rows, _parquet_values(shape))
        memory.require(_BYTES_A_CELL * values, str(path), TOO_LARGE)
        table = pd.read_parquet(path)
    except pa.ArrowException as error:
        raise DataError(f"{path} is not a Parquet file: {error}") from error
    table = with_named_index(table)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def _parquet_values(shape: parquet.FileMetaData) -> int:
    """Counts each entry of a list, too."""
    places = itertools.product(range(shape.num_row_groups), range(shape.num_columns))
    return sum(shape.row_group(group).column(column).num_values for group, column in places)


def with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a table in which an index that has a name, such as `episode`, is a column."""
    names = [name for name in table.index.names if name is not None and name not in table.columns]
    return table.reset_index(names) if names else table


def read_csv(path: Path, columns: Columns) -> pd.DataFrame:
    """Rows are numbered as a spreadsheet would show them. The header is the row that names the action or the reward."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    guess = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if guess is None or not str(guess).strip() or "\0" in str(guess):
        raise DataError(f"{path} is empty, or is not text. A log is a CSV, Parquet or .npz file, or a Minari data set.")
    try:
        delimiter, before, rows = _layout(str(guess), columns.header_names())
        cells = len(rows[0]) * str(guess).count("\n") * path.stat().st_size // len(head)
        memory.require(_BYTES_A_CELL * cells, str(path), TOO_LARGE)
        has_commas = delimiter != "," and any(re.fullmatch(r"\s*-?\d+,\d+\s*", cell) for row in rows for cell in row)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `cells` looks at such a column again.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(
                path,
                sep=delimiter,
                decimal="," if has_commas else ".",
                encoding=guess.encoding,
                skiprows=before,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise DataError(f"{path} has a row that does not fit its header: {str(error).strip()}") from error
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text throughout. Save it with that encoding.") from error
    table.columns = rows[0]  # Pandas would rename the second of two columns with one name.
    table.attrs["decimal"] = "," if has_commas else "."
    return table.set_axis(pd.RangeIndex(before + 2, before + 2 + len(table)))


def _layout(text: str, wanted: set[str]) -> tuple[str, int, list[list[str]]]:
    """Returns the delimiter, the number of rows before the header, and some rows from the header on."""
    layouts = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = list(itertools.islice(reader, _HEAD_ROWS))
        for before, row in enumerate(rows):
            names = [plain(cell) for cell in row if cell.strip()]
            layouts.append(((len(wanted.intersection(names)), len(names), -before), (delimiter, before, rows)))
    delimiter, before, rows = max(layouts, key=lambda layout: layout[0])[1]
    return delimiter, before, rows[before:]
