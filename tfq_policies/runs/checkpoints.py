"""Checkpoints that appear whole or not at all, and load without pickle."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message

from tfq_policies.system import atomic
from tfq_policies.errors import RunFolderError
from tfq_policies.errors import cause_of
from tfq_policies.runs import resuming
from tfq_policies.runs import run_folder
from tfq_policies.runs.resuming import Note

_KEPT = 2
_PREFIX = "variables"


class Checkpoints:
    """The two newest checkpoints of some trackable `parts`, each in a folder named for its step."""

    def __init__(self, folder: Path, **parts: Any) -> None:
        self._folder = folder
        self._parts = parts
        self._state = tf.train.Checkpoint(**parts)

    def newest(self) -> Path | None:
        return next(reversed(resuming.checkpoints_in(self._folder)), None)

    def save(self, note: Note) -> None:
        """Writes a checkpoint, and only then deletes the oldest."""
        for leftover in self._folder.glob(".*.partial"):
            atomic.recover(self._folder / leftover.name.split(".")[1])
        path = self._folder / f"{note.steps:012d}"
        with atomic.replacing(path) as new:
            new.mkdir()
            try:
                self._state.write(str(new / _PREFIX))
            except tf.errors.OpError as error:
                raise RunFolderError(f"Cannot write {path}: {cause_of(error.message)}.") from error
            run_folder.write_record(note, new / resuming.NOTE_FILE)
        for old in resuming.checkpoints_in(self._folder)[:-_KEPT]:
            shutil.rmtree(old, ignore_errors=True)

    def restore(self, path: Path, **stand_ins: Any) -> None:
        """Gives every variable its value in the checkpoint `path`. TensorFlow verifies the checksum of each.

        `stand_ins` take the place of the parts that an earlier format stored under other keys.
        """
        state = tf.train.Checkpoint(**self._parts | stand_ins)
        with tempfile.TemporaryDirectory() as scratch:
            # TensorFlow reads the path as a pattern, so it would miss a folder with brackets in its name.
            link = os.path.join(scratch, "checkpoint")
            os.symlink(path.resolve(), link)
            try:
                state.read(os.path.join(link, _PREFIX)).expect_partial().assert_consumed()
            except tf.errors.OpError as error:
                raise resuming.damaged(path, cause_of(error.message).replace(link, str(path))) from error
            except (IndexError, RuntimeError, message.DecodeError) as error:
                raise resuming.damaged(path, str(error).replace(link, str(path))) from error
            except (AssertionError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0][:300]
                raise RunFolderError(
                    f"The variables in {path} are not those of this network and preprocessor: {cause}"
                ) from error
