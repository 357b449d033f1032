"""What a checkpoint holds besides variables, and how to find one. This module does not import TensorFlow."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tfq_policies.errors import ConfigError, RunFolderError
from tfq_policies.runs import migrations, run_folder

NOTE_FILE, POLICY_FILE = "checkpoint.json", "policy.npz"


class Progress(NamedTuple):
    """How far a run has come.

    Attributes:
        reported_steps: The steps at the last row of metrics. A row that was due later is still to be written.
        evaluated_steps: The steps that evaluations have played.
    """

    steps: int
    reported_steps: int
    seconds: float
    evaluated_steps: int


class Note(msgspec.Struct):
    """A `Progress`, and what must be the same when the run is resumed.

    Attributes:
        task: The environment's specs and copies, in words.
        fingerprint: What a user's own network and preprocessor made of a few fixed observations.
    """

    steps: int
    reported_steps: int
    seconds: float
    evaluated_steps: int = 0
    task: dict[str, str] = {}
    settings: dict[str, str] = {}
    fingerprint: list[float] = []
    format_version: int = run_folder.FORMAT_VERSION


def as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value, sort_keys=True, default=str) for key, value in settings.items()}


def checkpoints_in(folder: Path) -> list[Path]:
    """Returns the checkpoints in a folder of them, oldest first."""
    found = (path for path in folder.glob("[0-9]" * 12 + "*") if path.name.isdecimal())
    whole_or_damaged = (path for path in found if (path / NOTE_FILE).exists() or any(path.glob("variables.*")))
    return sorted(whole_or_damaged, key=lambda path: int(path.name))


def damaged(checkpoint: Path, cause: object) -> RunFolderError:
    """Returns the error for a checkpoint that cannot be read, which says how to go on."""
    earlier = [path for path in checkpoints_in(checkpoint.parent) if path != checkpoint]
    cure = f"Delete that folder to resume from step {int(earlier[-1].name):,}" if earlier else "There is no other"
    return RunFolderError(f"The checkpoint {checkpoint} is damaged: {str(cause).rstrip('.')}. {cure}.")


def read_note(checkpoint: Path) -> Note:
    try:
        note = run_folder.read_record(Note, checkpoint / NOTE_FILE)
        values = {key: json.loads(text) for key, text in note.settings.items()}
    except OSError as error:
        raise damaged(checkpoint, f"{NOTE_FILE}: {error.strerror}") from error
    except ValueError as error:
        raise damaged(checkpoint, f"{NOTE_FILE}: {error}") from error
    note.settings = as_text(migrations.settings(values, note.format_version))
    return note


def latest_weights(folder: run_folder.RunFolder) -> list[np.ndarray]:
    """Returns the values of the policy's variables at a run's newest checkpoint."""
    found = checkpoints_in(folder.checkpoints)
    if not found:
        raise RunFolderError(f"{folder.path} holds no checkpoint.")
    if read_note(found[-1]).format_version == 1:
        raise RunFolderError(f"Release 0.1 wrote {found[-1]}. To export it, first resume the run for one more step.")
    return policy_weights(found[-1])


def policy_weights(checkpoint: Path) -> list[np.ndarray]:
    """Returns the values of the policy's variables, which a checkpoint stores apart."""
    try:
        with np.load(checkpoint / POLICY_FILE) as arrays:
            return list(arrays.values())
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(checkpoint, error) from error


def check_same(what: str, stored: Mapping[str, str], given: Mapping[str, str], checkpoint: Path) -> None:
    """Names each entry that is not as it was when `checkpoint` was written."""
    changes = [f"{key} was {was} and is now {given[key]}" for key, was in stored.items() if given.get(key, was) != was]
    if changes:
        raise ConfigError(f"Cannot resume from {checkpoint} with {what}: {'; '.join(changes)}.")
