"""Rows of metrics as TensorBoard events."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

from tfq_policies.errors import RunFolderError, cause_of
from tfq_policies.runs import run_folder
from tfq_policies.runs.metrics import Report, flattened


class EventFile:
    """Replaces the events in `folder` with `reports`, and takes more. Each costs far less than `tf.summary` would."""

    def __init__(self, folder: Path, reports: Iterable[Report] = ()) -> None:
        self._path = folder / f"events.out.tfevents.{int(time.time())}.tfq_policies"
        with self._writing():
            folder.mkdir(exist_ok=True)
            for old in folder.glob("events.out.tfevents.*.tfq_policies"):
                old.unlink()
            self._writer = tf.io.TFRecordWriter(str(self._path))
            self._writer.write(
                tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
            )
        for report in reports:
            self.add(report)

    def add(self, report: Report) -> None:
        event = tf.compat.v1.Event(wall_time=time.time(), step=report.steps)
        for tag, number in flattened(report).items():
            if tag != "steps":
                event.summary.value.add(tag=tag, simple_value=number)
        with self._writing():
            self._writer.write(event.SerializeToString())
            self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # Each event was flushed, so this has been reported.
            self._writer.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with run_folder.explained("write", self._path):
                yield
        except tf.errors.OpError as error:
            raise RunFolderError(f"Cannot write {self._path}: {cause_of(error.message)}.") from error
