"""Q-learning for those who own the loop."""

import copy
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy

from tfq_policies.core import action_masks, specs
from tfq_policies.environments import spaces
from tfq_policies.environments.base import FIRST, LAST
from tfq_policies.environments.external import ExternalEnv
from tfq_policies.errors import RunFolderError, TfqError
from tfq_policies.export.saved_model import export_policy
from tfq_policies.networks.layouts import is_on_combinations
from tfq_policies.policies.compiled import CompiledPolicy
from tfq_policies.runs import checkpoints, notes, resuming
from tfq_policies.runs.config import Config
from tfq_policies.system import atomic
from tfq_policies.training import builders, defaults, evaluation, policy_runner, warm_start
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.host_step import HostStep
from tfq_policies.training.loops import step_for

Note = dict[str, Any]

_KIND, _COMBINATIONS = "QLearner", "the combinations"


class _Parts:
    """What can be built only once the first step has shown the form of the masks."""

    def __init__(self, config: Config, external: ExternalEnv) -> None:
        self.external = external
        self.learner = builders.learner(config, external.observation_spec, external.action_spec, 1)
        self.best = BestPolicy(self.learner.policy)
        self.greedy = CompiledPolicy(self.learner.policy)

    @functools.cached_property
    def step(self) -> HostStep:
        """It reads the clock when it is made, so that must wait until any checkpoint has been loaded."""
        return step_for(self.learner, lambda acted: tf.stack([tf.cast(acted.explored[0], tf.float32), acted.rate]))

    def settled(self) -> _Parts:
        """Returns these parts, once the learner's variables may be read."""
        if "step" in vars(self):
            self.step.settle()
        return self

    def acting(self) -> list[tf.Variable]:
        return self.step.acting(self.learner.policy.variables())

    def policy(self) -> tf_policy.TFPolicy:
        return self.learner.policy if self.external.has_seen_mask else self.learner.unmasked_policy()

    def note(self) -> notes.Note:
        """Returns what a checkpoint of these parts says of itself."""
        task = policy_runner.describe_task(self.learner.policy) | {"the kind": _KIND}
        mask_spec = specs.split_mask(self.external.observation_spec)[1]
        if mask_spec is not None and is_on_combinations(mask_spec, self.external.action_spec):
            task[_COMBINATIONS] = json.dumps(mask_spec.shape.as_list())
        steps = int(self.learner.counters.steps())
        return notes.Note(steps, steps, 0.0, 0, task, resuming.fixed_settings(self.learner.config))


class QLearner:
    """An agent that is told of each step, in the manner of CNTK's. It learns exactly as `train` does.

    `start` and `step` return the action, in the action space's own form, and a note: `action_behavior` is
    `"RANDOM"` or `"GREEDY"`, and `epsilon`, or `temperature`, is the present one. A mask may come with any
    step, or in the observation as `action_mask`. A NaN is refused, and changes nothing.

    Args:
        config: A `Config`, a mapping of its keys or a TOML file. `steps`, `num_envs` and the settings of
            evaluation, checkpoints and reports are the loop's own business, and so are not used.
    """

    def __init__(
        self,
        config: Config | Mapping[str, Any] | str | os.PathLike[str],
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
    ) -> None:
        if not isinstance(config, Config):
            config = Config(**config) if isinstance(config, Mapping) else Config.load(config)
        self.config = defaults.before_opening(config.replace(num_envs=1), None)
        spaces.observation_spec(observation_space), spaces.action_spec(action_space)  # Refuses unsupported spaces now.
        self._spaces = observation_space, action_space
        self._built: _Parts | None = None
        self._is_evaluating = self._is_in_episode = self._is_learning_episode = self._has_lent_policy = False
        self._evaluation_state: Any = ()

    @property
    def _parts(self) -> _Parts:
        if self._built is None:
            raise TfqError("The QLearner has no model until start() has shown it an observation.")
        return self._built

    @property
    def steps(self) -> int:
        """The number of steps learnt from."""
        return self._built.step.steps if self._built else 0

    @property
    def updates(self) -> int:
        """The number of gradient updates."""
        return int(self._built.settled().learner.updater.agent.update_count) if self._built else 0

    @property
    def policy(self) -> tf_policy.TFPolicy:
        """The greedy policy, on the present weights. It takes a mask if any step has given one."""
        parts, self._has_lent_policy = self._parts.settled(), True
        return parts.policy()

    def start(self, observation: Any, mask: Any = None) -> tuple[Any, Note]:
        """Begins an episode, and gives up any that is under way."""
        if self._built is None:
            parts = _Parts(self.config, ExternalEnv(*self._spaces, observation, mask))
            if self.config.start_from:
                warm_start.load(parts.learner, self.config.start_from)
            self._built, self.config = parts, parts.learner.config
        time_step = self._read(observation, mask, None)
        self._is_in_episode, self._is_learning_episode = False, not self._is_evaluating
        self._evaluation_state = ()
        answer = self._answer(time_step)
        self._is_in_episode = True
        return answer

    def step(self, reward: float, observation: Any, mask: Any = None) -> tuple[Any, Note]:
        """Takes the outcome of the last action, in an episode that goes on."""
        return self._answer(self._read(observation, mask, (reward, False, False)))

    def end(self, reward: float, observation: Any, truncated: bool = False, mask: Any = None) -> None:
        """Takes the outcome of an episode's last action. After a time limit, `truncated` keeps the future's value."""
        self._answer(self._read(observation, mask, (reward, not truncated, truncated)))
        self._is_in_episode = False

    def _read(self, observation: Any, mask: Any, outcome: tuple[float, bool, bool] | None) -> list[np.ndarray]:
        if outcome and not self._is_in_episode:
            raise TfqError("No episode is under way: call start() first.")
        time_step = self._parts.external.read(observation, mask, outcome)
        if self._is_evaluating:  # While it learns, the compiled step makes the same checks.
            evaluation.check_step(self._parts.external, time_step, time_step[0] != LAST)
        return time_step

    def _answer(self, time_step: list[np.ndarray]) -> tuple[Any, Note]:
        parts = self._parts
        if self._is_learning_episode and not self._is_evaluating:
            *action, extras = parts.step(time_step)
            explored, rate = extras.tolist()
            if self._has_lent_policy:  # What it gives must not depend on how far the updates have come.
                parts.step.wait()
        elif self._is_evaluating:
            self._is_learning_episode = False
            step = parts.settled().greedy.action(
                tf.nest.pack_sequence_as(parts.greedy.time_step_spec, time_step), self._evaluation_state
            )
            action, self._evaluation_state, explored, rate = tf.nest.flatten(step.action), step.state, False, 0.0
        else:
            # Evaluation ended in mid-episode. The steps that it hid must not be bridged, so learning starts anew.
            self._is_learning_episode = True
            is_last = time_step[0].item() == LAST
            return (None, {}) if is_last else self._answer([np.full_like(time_step[0], FIRST), *time_step[1:]])
        return parts.external.action(action), {
            "action_behavior": "RANDOM" if explored else "GREEDY",
            "epsilon" if self.config.exploration == "epsilon" else "temperature": rate,
        }

    def enter_evaluation(self) -> None:
        """From now on acts greedily, and neither stores, learns nor moves the schedules."""
        self._is_evaluating = True

    def exit_evaluation(self) -> None:
        """Goes back to exploring and learning."""
        self._is_evaluating = False

    def set_as_best_model(self) -> None:
        """Keeps a copy of the present weights for `save`."""
        self._parts.settled().best.consider(0.0, self.steps)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Exports the best model, or the present one if none has been kept, as a SavedModel."""
        with self._parts.settled().best.loaded():
            export_policy(self._parts.policy(), path)

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole state to a folder: the networks, the optimizer, the replay, the clock and the best model."""
        path, parts = atomic.local_path(path), self._parts.settled()
        atomic.check_not_in_use(path)
        if os.path.exists(path) and not (path.is_dir() and not any(path.iterdir())):
            _read_note(path)  # Only an earlier checkpoint may be replaced.
        flags = tf.Variable([parts.external.has_seen_mask, self._is_in_episode and self._is_learning_episode])
        state = {"learner": parts.learner, "best": parts.best, "flags": flags}
        checkpoints.write(path, parts.note(), state, parts.acting())

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Takes the state that `save_checkpoint` wrote, with the same spaces and settings. A failure changes nothing.

        The episode that was under way may go on with `step`, or be given up with `start`.
        """
        note = _read_note(path := atomic.local_path(path))
        shape = note.task.get(_COMBINATIONS)
        mask = {action_masks.COMBINATIONS: np.ones(json.loads(shape), bool)} if shape else None
        parts = _Parts(self.config, ExternalEnv(*self._spaces, copy.deepcopy(self._spaces[0]).sample(), mask))
        notes.check_same("other spaces", note.task, parts.note().task, path)
        notes.check_same("other settings", note.settings, parts.note().settings, path)
        flags, variables = tf.Variable([False, False]), parts.learner.policy.variables()
        checkpoints.read(path, {"learner": parts.learner, "best": parts.best, "flags": flags})
        for variable, acting, value in zip(variables, parts.acting(), notes.policy_weights(path), strict=True):
            if acting is not variable:  # The weights that act may be a round old.
                acting.assign(value)
        parts.external.has_seen_mask, self._is_in_episode = flags.numpy().tolist()
        self._built, self.config = parts, parts.learner.config
        self._is_learning_episode, self._evaluation_state = True, ()

    def save_parameter_settings(self, path: str | os.PathLike[str]) -> None:
        """Writes the settings as a config file."""
        self.config.save(path)


def _read_note(path: Path) -> notes.Note:
    if not os.path.isfile(path / notes.NOTE_FILE) or (note := notes.read_note(path)).task.get("the kind") != _KIND:
        raise RunFolderError(f"{path} is not a checkpoint of a QLearner.")
    return note
