"""Keeps a replay's frames beside a checkpoint, compressed, so that the part not yet filled takes no room."""

import contextlib
from collections.abc import Iterator, Sequence
from compression import zstd
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfq_policies.xla import table
from tfq_policies.xla.table import Table

PATTERN = "frames.*.zst"

_BYTES_AT_ONCE = 2**23
_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}


def tables_in(state: tf.train.Checkpoint) -> list[Table]:
    parts = tf.train.TrackableView(state).descendants()
    return [part for part in parts if isinstance(part, Table) and part.name == "frames"]


@contextlib.contextmanager
def left_out(tables: Sequence[Table]) -> Iterator[None]:
    """Hides the tables' variables from `tf.train.Checkpoint`."""
    columns = [each.columns for each in tables]
    try:
        for each in tables:
            each.columns = []
        yield
    finally:
        for each, own in zip(tables, columns, strict=True):
            each.columns = own


def write(tables: Sequence[Table], folder: Path) -> None:
    for path, column in _files(tables, folder):
        with zstd.open(path, "wb", options=_OPTIONS) as file:
            for rows in _blocks(column):
                file.write(tf.gather(column, rows).numpy().tobytes())


def read(tables: Sequence[Table], folder: Path) -> None:
    """Raises `OSError` or `ValueError` if a file is damaged."""
    for path, column in _files(tables, folder):
        width, dtype = column.shape[1], column.dtype
        try:
            with zstd.open(path) as file:
                for rows in _blocks(column):
                    block = np.frombuffer(file.read(len(rows) * width * dtype.size), dtype.as_numpy_dtype)
                    table.put(column, tf.constant(rows), tf.constant(block.reshape(len(rows), width)))
                if file.read(1):  # Reading to the end also verifies the checksum.
                    raise ValueError("it is longer than the replay")
        except (EOFError, ValueError, zstd.ZstdError) as error:
            raise ValueError(f"{path.name}: {error}") from error


def _files(tables: Sequence[Table], folder: Path) -> list[tuple[Path, tf.Variable]]:
    columns = (column for each in tables for column in each.columns)
    return [(folder / PATTERN.replace("*", str(number)), column) for number, column in enumerate(columns)]


def _blocks(column: tf.Variable) -> Iterator[np.ndarray]:
    """Yields the rows a few at a time, since a replay may fill most of the memory."""
    rows, width = column.shape
    step = _BYTES_AT_ONCE // max(width * column.dtype.size, 1) + 1
    return (np.arange(start, min(start + step, rows)) for start in range(0, rows, step))
