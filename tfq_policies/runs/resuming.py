"""Decides a run's settings, and whether they fit its newest checkpoint. This module does not import TensorFlow."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from tfq_policies.errors import ConfigError, RunFolderError
from tfq_policies.runs import notes, run_folder, settings, task_settings
from tfq_policies.runs.config import Config
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.system import atomic

CHANGEABLE = (
    *("steps", "xla", "eval_steps", "eval_episodes", "stop_return", "checkpoint_steps", "report_steps"),
    *("eval_max_episode_steps", "eval_env", "eval_env_args", "eval_wrappers"),
    *("gamma", "double", "loss", "muon", "learning_rate", "adam_epsilon", "max_gradient_norm", "batch_size"),
    *("updates_per_round", "target_update_tau", "exploration", "epsilon", "temperature", "priority_beta"),
    *("novelty", "action_gap", "recency", "td_lambda"),
)
"""The settings that a resumed run may change. The others give a checkpoint's variables their shapes or meanings."""


_NETWORK = (
    *("hidden", "conv", "layer_norm", "dueling", "lstm_size", "frame_stack", "legacy_inputs", "head", "joint"),
    "advantage_scale",
    *("action_bins", "atoms", "v_min", "v_max", "quantiles", "reward_scale"),
    *("normalize_observations", "normalize_rewards", "observation_keys", "drop_observation_keys"),
)
"""The settings that give weights their shapes and meanings, which a run takes from the one that it starts from."""
_FACTORIES = ("network", "preprocessor")


def fixed_settings(config: Config) -> dict[str, str]:
    """Returns, as text, the settings that a resumed run must keep."""
    return notes.as_text({key: value for key, value in config.to_dict().items() if key not in CHANGEABLE})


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
    if isinstance(source := given.get("start_from"), str | os.PathLike) and source:
        given["start_from"] = str(atomic.local_path(source))
    if folder and resume and folder.holds_run() and folder.config.exists():
        # The run has resolved its "auto" settings already, and only some may be resolved again.
        kept = {key for key, value in given.items() if isinstance(value, str) and value == "auto"} - {*CHANGEABLE}
        config = stored_with(folder, {key: value for key, value in given.items() if key not in kept})
        _require_objects(config, folder)
    else:
        preset = preset_for(env) if config is None else None
        base = Config.for_task(preset) if preset else Config()
        base = base.replace(**_inherited(given.get("start_from")) | _given_values(config))
        for key in _FACTORIES:
            if key in overrides and getattr(base, key) not in ("", overrides[key]):
                base = base.replace(**{f"{key}_args": {}})  # They were meant for the one that is replaced.
        config = base.replace(**{key: given[key] for key in (*overrides, "start_from") if key in given}).fitted_to(env)
    if folder:
        config.to_dict()  # Refuses settings that cannot be stored.
        folder.check(resume)
        if folder.holds_run():
            _check_fit(env, config, folder)
    return config


def preset_for(env: object) -> str | None:
    """Returns the id whose preset suits `env`. A user's own task has none, even under a well-known id."""
    if not isinstance(env, str) or ":" in env or Config.for_task(env) == Config():
        return None
    entry_point = getattr(gymnasium.registry.get(env), "entry_point", None)
    is_known = env.startswith("xla/") or (isinstance(entry_point, str) and entry_point.startswith("gymnasium.envs."))
    return env if is_known else None


def stored_with(folder: RunFolder, changes: Mapping[str, Any]) -> Config:
    """Returns a run's settings with `changes`, which must repeat any code that its environment needs."""
    stored = folder.stored_config()
    for key, value in task_settings.named_code(stored.to_dict()).items():
        if key not in changes:
            raise RunFolderError(
                f"The run in {folder.path} names code in its setting {key}. If you trust it, ask for it with "
                f"--set {shlex.quote(f'{key}={value!r}')}, or {key}= in Python."
            )
    return stored.replace(**changes)


def _require_objects(config: Config, folder: RunFolder) -> None:
    """Refuses a setting that is only what config.toml wrote in place of an object or a nameless function."""
    for key, value in vars(config).items():
        if found := re.search(r"'(<a [\w.<>]+ object>|[\w.]+:[\w.]*<(lambda|locals)>[\w.<>]*)'", repr(value)):
            raise ConfigError(
                f"The run in {folder.path} was given a Python object for {key} ({found[1]}), which config.toml cannot "
                f"hold. Resume it from Python, and pass the same {key}= again."
            )


def _inherited(source: object) -> dict[str, Any]:
    """Returns the settings of the network that a run starts from."""
    if not source or not isinstance(source, str):
        return {}
    run_folder.find_export(source)
    folder = run_folder.run_of(source)
    values = {key: value for key, value in vars(folder.stored_config()).items() if key in _NETWORK} if folder else {}
    # Code that a folder names, such as a head, runs only if the user repeats it.
    return {key: value for key, value in values.items() if not (isinstance(value, str) and re.search("[:<]", value))}


def _given_values(config: Config | str | os.PathLike[str] | None) -> dict[str, Any]:
    """Returns the keys of a file, or the fields of a `Config` that were not left at their defaults."""
    if config is None:
        return {}
    if isinstance(config, str | os.PathLike):
        loaded = Config.load(config)
        return {key: getattr(loaded, key) for key in settings.read(Path(config))}
    if not isinstance(config, Config):
        raise ConfigError(f"config must be a Config or the path of a TOML file, but is a {type(config).__name__}.")
    defaults = vars(Config())
    return {key: value for key, value in vars(config).items() if type(value) is int or value != defaults[key]}


def _check_fit(env: object, config: Config, folder: RunFolder) -> None:
    stored = folder.environment()
    if isinstance(env, str) and stored and env.rpartition(":")[2] != stored.rpartition(":")[2]:
        raise ConfigError(f"The run in {folder.path} was trained on the environment {stored}, not {env}.")
    if found := notes.checkpoints_in(folder.checkpoints):
        notes.check_same("other settings", notes.read_note(found[-1]).settings, fixed_settings(config), found[-1])
    elif folder.policy.exists():
        raise RunFolderError(
            f"{folder.path} has no checkpoint to resume from, and starting again would replace its policy. "
            f"Choose a new folder, or move {folder.policy} away."
        )
