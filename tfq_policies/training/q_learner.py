"""Q-learning for those who own the loop."""

import os
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy

from tfq_policies.environments import spaces
from tfq_policies.environments.base import FIRST, LAST
from tfq_policies.environments.external import ExternalEnv
from tfq_policies.errors import TfqError
from tfq_policies.export.saved_model import export_policy
from tfq_policies.policies.compiled import CompiledPolicy
from tfq_policies.runs.config import Config
from tfq_policies.training import builders, defaults
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.loops import HostStep

Note = dict[str, Any]


class _Parts:
    """What can be built only once the first step has shown the form of the masks."""

    def __init__(self, config: Config, external: ExternalEnv) -> None:
        self.external = external
        config = defaults.for_task(config, external.observation_spec, external.action_spec, 1)
        self.learner = builders.learner(config, external.observation_spec, external.action_spec, 1)
        parts = (self.learner.collector, self.learner.updater, config.xla)
        self.step = HostStep(*parts, lambda acted: tf.stack([tf.cast(acted.explored[0], tf.float32), acted.rate]))
        self.best = BestPolicy(self.learner.policy)
        self.greedy = CompiledPolicy(self.learner.policy)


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
        self._is_evaluating = self._is_in_episode = self._is_learning_episode = False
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
        return int(self._built.learner.updater.agent.update_count) if self._built else 0

    @property
    def policy(self) -> tf_policy.TFPolicy:
        """The greedy policy, on the present weights. It takes a mask if any step has given one."""
        learner = self._parts.learner
        return learner.policy if self._parts.external.has_seen_mask else learner.unmasked_policy()

    def start(self, observation: Any, mask: Any = None) -> tuple[Any, Note]:
        """Begins an episode, and gives up any that is under way."""
        if self._built is None:
            self._built = _Parts(self.config, ExternalEnv(*self._spaces, observation, mask))
            self.config = self._built.learner.config
        time_step = self._built.external.read(observation, mask, None)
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

    def _read(self, observation: Any, mask: Any, outcome: tuple[float, bool, bool]) -> list[np.ndarray]:
        if not self._is_in_episode:
            raise TfqError("No episode is under way: call start() first.")
        return self._parts.external.read(observation, mask, outcome)

    def _answer(self, time_step: list[np.ndarray]) -> tuple[Any, Note]:
        parts = self._parts
        if self._is_learning_episode and not self._is_evaluating:
            *action, extras = parts.step(time_step)
            explored, rate = extras.tolist()
        elif self._is_evaluating:
            self._is_learning_episode = False
            step = parts.greedy.action(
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
        self._parts.best.consider(0.0, self.steps)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Exports the best model, or the present one if none has been kept, as a SavedModel."""
        with self._parts.best.loaded():
            export_policy(self.policy, path)

    def save_parameter_settings(self, path: str | os.PathLike[str]) -> None:
        """Writes the settings as a config file."""
        self.config.save(path)
