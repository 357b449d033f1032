"""Checkpoints that appear whole or not at all, and load without pickle."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message

from tfq_policies.errors import RunFolderError, cause_of
from tfq_policies.runs import notes, replay_files, run_folder
from tfq_policies.runs.notes import Note
from tfq_policies.system import atomic

_KEPT = 2
_PREFIX = "variables"
_OWN_FILES = (f"{_PREFIX}.*", replay_files.PATTERN, notes.POLICY_FILE, notes.NOTE_FILE)


class Checkpoints:
    """The two newest checkpoints of some trackable `parts`, each in a folder named for its step."""

    def __init__(self, folder: Path, **parts: Any) -> None:
        self._folder, self._parts = folder, parts

    def newest(self) -> Path | None:
        return next(reversed(notes.checkpoints_in(self._folder)), None)

    def save(self, note: Note, policy_variables: Sequence[tf.Variable] = ()) -> None:
        """Writes a checkpoint, and only then deletes the oldest."""
        for leftover in self._folder.glob(".*.partial"):
            atomic.recover(self._folder / leftover.name.split(".")[1])
        write(self._folder / f"{note.steps:012d}", note, self._parts, policy_variables)
        for old in notes.checkpoints_in(self._folder)[:-_KEPT]:
            with contextlib.suppress(OSError):  # A folder that a user has added to stays.
                for file in (file for pattern in _OWN_FILES for file in old.glob(pattern)):
                    file.unlink()
                old.rmdir()

    def restore(self, path: Path, **stand_ins: Any) -> None:
        """Loads the checkpoint `path`. `stand_ins` replace the parts that an earlier format stored under other keys."""
        read(path, self._parts | stand_ins)


def write(path: Path, note: Note, parts: dict[str, Any], policy_variables: Sequence[tf.Variable] = ()) -> None:
    """Writes one checkpoint. `policy_variables` are stored apart as well, to be read without building a learner."""
    state = tf.train.Checkpoint(**parts)
    tables = replay_files.tables_in(state)
    with atomic.replacing(path) as new:
        new.mkdir()
        try:
            with replay_files.left_out(tables):
                state.write(str(new / _PREFIX))
        except tf.errors.OpError as error:
            raise RunFolderError(f"Cannot write {path}: {cause_of(error.message)}.") from error
        replay_files.write(tables, new)
        np.savez(new / notes.POLICY_FILE, *(variable.numpy() for variable in policy_variables))
        run_folder.write_record(note, new / notes.NOTE_FILE)
        atomic.keep_others(path, new, _OWN_FILES)


def read(path: Path, parts: dict[str, Any]) -> None:
    """Gives every variable its value in the checkpoint `path`, and verifies the checksum of each."""
    state = tf.train.Checkpoint(**parts)
    tables = replay_files.tables_in(state) if notes.read_note(path).format_version > 1 else []
    with tempfile.TemporaryDirectory() as scratch, replay_files.left_out(tables):
        # TensorFlow reads the path as a pattern, so it would miss a folder with brackets in its name.
        link = os.path.join(scratch, "checkpoint")
        os.symlink(path.resolve(), link)
        try:
            state.read(os.path.join(link, _PREFIX)).expect_partial().assert_consumed()
        except tf.errors.OpError as error:
            raise notes.damaged(path, cause_of(error.message).replace(link, str(path))) from error
        except (IndexError, RuntimeError, message.DecodeError) as error:
            raise notes.damaged(path, str(error).replace(link, str(path))) from error
        except (AssertionError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0][:300]
            raise RunFolderError(
                f"The variables in {path} are not those of this network and preprocessor: {cause}"
            ) from error
    try:
        replay_files.read(tables, path)
    except (OSError, ValueError) as error:
        raise notes.damaged(path, error) from error
