"""Decides a run's settings, and whether they fit its newest checkpoint. This module does not import TensorFlow."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tfq_policies.errors import ConfigError, RunFolderError
from tfq_policies.runs import migrations, run_folder, settings
from tfq_policies.runs.config import Config
from tfq_policies.runs.run_folder import RunFolder

NOTE_FILE = "checkpoint.json"

CHANGEABLE = (
    *("steps", "xla", "eval_steps", "eval_episodes", "stop_return", "checkpoint_steps", "report_steps"),
    "eval_max_episode_steps",
    *("gamma", "double", "loss", "learning_rate", "adam_epsilon", "max_gradient_norm", "batch_size"),
    *("updates_per_round", "target_update_tau", "exploration", "epsilon", "temperature", "priority_beta"),
    *("novelty", "td_lambda"),
)
"""The settings that a resumed run may change. The others give a checkpoint's variables their shapes or meanings."""


class Note(msgspec.Struct):
    """What a checkpoint holds besides variables.

    Attributes:
        reported_steps: The steps at the last row of metrics. A row that was due later is still to be written.
        task: The environment's specs and environments, in words.
    """

    steps: int
    reported_steps: int
    seconds: float
    task: dict[str, str]
    settings: dict[str, str]
    format_version: int = run_folder.FORMAT_VERSION


def checkpoints_in(folder: Path) -> list[Path]:
    """Returns the checkpoints in a folder of them, oldest first."""
    return sorted((path for path in folder.glob("[0-9]*") if path.name.isdecimal()), key=lambda path: int(path.name))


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
    note.settings = _as_text(migrations.settings(values, note.format_version))
    return note


def check_same(what: str, stored: Mapping[str, str], given: Mapping[str, str], checkpoint: Path) -> None:
    """Names each entry that is not as it was when `checkpoint` was written."""
    changes = [f"{key} was {was} and is now {given[key]}" for key, was in stored.items() if given.get(key, was) != was]
    if changes:
        raise ConfigError(f"Cannot resume from {checkpoint} with {what}: {'; '.join(changes)}.")


def fixed_settings(config: Config) -> dict[str, str]:
    """Returns, as text, the settings that a resumed run must keep."""
    return _as_text(config.to_dict())


def _as_text(fixed: Mapping[str, Any]) -> dict[str, str]:
    values = fixed.items()
    return {key: json.dumps(value, sort_keys=True, default=str) for key, value in values if key not in CHANGEABLE}


def choose_config(
    env: object,
    config: Config | str | os.PathLike[str] | None,
    overrides: Mapping[str, Any],
    folder: RunFolder | None = None,
    resume: bool = False,
) -> Config:
    """Returns the settings to train with, after every check that needs no environment. It changes no run.

    They are `overrides` on `config`, or else on the task's preset. A resumed run keeps each value that they leave out.
    """
    if resume and folder is None:
        raise ConfigError("To resume a run, give its folder with --out, or out= in Python.")
    given = _given_values(config) | dict(overrides)
    if folder and resume and folder.holds_run() and folder.config.exists():
        # The run has resolved its "auto" settings already, and only some may be resolved again.
        kept = {key for key, value in given.items() if isinstance(value, str) and value == "auto"} - {*CHANGEABLE}
        config = folder.stored_config().replace(**{key: value for key, value in given.items() if key not in kept})
    else:
        config = (Config.for_task(env) if config is None and isinstance(env, str) else Config()).replace(**given)
    if folder:
        config.to_dict()  # Refuses settings that cannot be stored.
        folder.check(resume)
        if folder.holds_run():
            _check_fit(env, config, folder)
    return config


def _given_values(config: Config | str | os.PathLike[str] | None) -> dict[str, Any]:
    """Returns the keys of a file, or the fields of a `Config` that are not at their defaults."""
    if config is None:
        return {}
    if isinstance(config, str | os.PathLike):
        loaded = Config.load(config)
        return {key: getattr(loaded, key) for key in settings.read(Path(config))}
    if not isinstance(config, Config):
        raise ConfigError(f"config must be a Config or the path of a TOML file, but is a {type(config).__name__}.")
    defaults = vars(Config())
    return {key: value for key, value in vars(config).items() if value != defaults[key]}


def _check_fit(env: object, config: Config, folder: RunFolder) -> None:
    stored = folder.environment()
    if isinstance(env, str) and stored and env.rpartition(":")[2] != stored.rpartition(":")[2]:
        raise ConfigError(f"The run in {folder.path} was trained on the environment {stored}, not {env}.")
    if found := checkpoints_in(folder.checkpoints):
        check_same("other settings", read_note(found[-1]).settings, fixed_settings(config), found[-1])
    elif folder.policy.exists():
        raise RunFolderError(
            f"{folder.path} has no checkpoint to resume from, and starting again would replace its policy. "
            f"Choose a new folder, or move {folder.policy} away."
        )
