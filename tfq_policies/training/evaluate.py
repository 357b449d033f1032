"""Scores any policy, run or export on an environment."""

import contextlib
import numbers
import os
from typing import Any

from tfq_policies.data.recording import Recorder
from tfq_policies.environments.games.batches import GameBatch
from tfq_policies.environments.sources import Source, can_copy
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.export.loading import load_policy
from tfq_policies.runs import resuming, run_folder
from tfq_policies.runs.config import Config
from tfq_policies.system import atomic
from tfq_policies.training import self_play, tasks
from tfq_policies.training.evaluation import Evaluation, Evaluator, batch_for
from tfq_policies.training.policy_runner import Policy

# Training chooses and scores its policy on the streams from 0 up.
STREAM = -1


def evaluate(
    policy_or_folder: Policy | str | os.PathLike[str],
    env: Source | None = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    max_episode_steps: int | None = None,
    opponent: self_play.Opponent | None = None,
    record: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Evaluation:
    """Plays so many episodes, and returns their returns, `mean`, `std` and `count`.

    Args:
        policy_or_folder: A `TFPolicy`, a `PyPolicy`, the folder of an export or of a run, or a LiteRT file.
        env: Anything that `train` takes. A run knows its own, if that was an id without a module to import.
        episodes: How many to play.
        seed: The same seed gives the same episodes, which are never those that chose a run's policy.
        max_episode_steps: An episode that has not ended by then counts with its return so far. By default it is
            the setting `eval_max_episode_steps`.
        opponent: For a game: `random`, `self`, `mcts:N` with N simulations, a policy or a run.
        record: A `.npz`, `.csv` or `.parquet` file, to which the episodes are written as a log for `fit`.
        **settings: Those that describe the environment, such as `env_args`. They override a run's own.
    """
    policy, env, config = subject(policy_or_folder, env, settings)
    if max_episode_steps is None:
        max_episode_steps = config.eval_max_episode_steps
    for name, value, low in (("episodes", episodes, 1), ("seed", seed, 0), ("max_episode_steps", max_episode_steps, 1)):
        if not isinstance(value, numbers.Integral) or value < low:
            raise ConfigError(f"{name} must be a whole number, {low} or more, but is {value!r}.")
    with contextlib.closing(batch_for(policy, tasks.evaluation_source(env, config), episodes)) as env_batch:
        if isinstance(env_batch, GameBatch):
            if record:
                raise ConfigError("A log has one player, so a game cannot be recorded.")
            return self_play.match(policy, env_batch, opponent, episodes, seed, max_episode_steps)
        if opponent is not None:
            raise ConfigError("An opponent is for a turn-based game of PettingZoo or OpenSpiel.")
        recorder: Any = record and Recorder(env_batch, atomic.local_path(record))
        result = Evaluator(policy, recorder or env_batch, episodes, seed, max_episode_steps)(stream=STREAM)
        if recorder:
            recorder.write(result.lengths)
        return result


def subject(policy: Any, env: Source | None, settings: dict[str, Any]) -> tuple[Policy, Source, Config]:
    """Returns the policy to play, its environment, and the settings that apply to that."""
    config = Config(**settings)
    if isinstance(policy, str | os.PathLike):
        export, folder = run_folder.find_export(policy), run_folder.run_of(policy)
        if folder:
            config = resuming.stored_with(folder, _unsuited(env, folder) | settings)
        env = run_folder.stored_environment(policy) if env is None else env
        policy = load_policy(export)
    if not isinstance(policy, Policy):
        raise SpecError(f"evaluate needs a TFPolicy, a PyPolicy or a folder, but got a {type(policy).__name__}.")
    if env is None:
        raise ConfigError("Give the environment to evaluate the policy on.")
    return policy, env, config.fitted_to(env)


def _unsuited(env: Source | None, folder: run_folder.RunFolder) -> dict[str, Any]:
    """Returns the defaults of those settings of a run that are not for `env`."""
    own = folder.environment()
    if env is None or env == own or (own is None and callable(env) and can_copy(env)):
        return {}
    # Another id is wrapped as the run's was. An object is taken as it is.
    keys = ("env_args", "eval_env", "eval_env_args", *(() if isinstance(env, str) else ("wrappers", "eval_wrappers")))
    return {key: getattr(Config(), key) for key in keys}
