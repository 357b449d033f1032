"""Training on a log: conservative Q-learning whose penalty falls in stages, each judged on held-out episodes."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.action_values.base import ActionValue
from tfq_policies.agents.conservative import conservative_gap
from tfq_policies.core.specs import Nest
from tfq_policies.data import fqe
from tfq_policies.data import specs as log_specs
from tfq_policies.data.estimates import Estimate
from tfq_policies.data.log import Log, flat_rows
from tfq_policies.errors import ConfigError, DataError
from tfq_policies.policies.compiled import CompiledPolicy
from tfq_policies.policies.labelled import LabelledPolicy
from tfq_policies.runs.config import Config
from tfq_policies.runs.settings import Default
from tfq_policies.training import builders, defaults, faults, log_replay, threads
from tfq_policies.training.estimate import actions_of
from tfq_policies.training.evaluation import Evaluation
from tfq_policies.training.learner import Learner
from tfq_policies.training.loops import Loop
from tfq_policies.training.task import Task
from tfq_policies.xla.direct_call import direct_call

PENALTIES = (1.0, 0.1, 0.02, 0.005, 0.0015, 0.0005)
"""The weight of the penalty in each stage, in standardised returns. The first all but clones the logged rule."""
_NAMED_PENALTIES: dict[Any, tuple[Any, ...]] = {"auto": PENALTIES, "clone": (10.0,)}
# At a temperature of 1, the penalty would add to the value of the usual action at each step, and so pay for delay.
_TEMPERATURE = 0.01

_HELD_OUT = 0.1
_ROUND = 32
_MOST_STREAMS = 64
_SCORING_STREAM = 2


class UpdateLoop(Loop):
    """Makes updates and nothing else. The clock moves a round at a time, after the updates that were due."""

    def __init__(self, learner: Learner) -> None:
        self._counters = counters = learner.counters

        def one_round() -> tuple[tf.Tensor, tf.Tensor]:
            is_finite = learner.updater.learn()
            counters.add(steps=learner.updater.schedule.steps_per_round)
            return counters.steps(), faults.Fault.DIVERGED.code(~is_finite)

        self._round = direct_call(learner.config.xla, one_round)

    def run(self, until: int) -> int:
        steps = int(self._counters.steps())
        while steps < until:
            steps, fault = map(int, self._round([]))
            faults.report(fault, steps)
        return steps


class LogTask(Task):
    """Builds a learner for a log. `task_specs` are an environment's, to use in place of the log's own."""

    def __init__(self, log: Log, config: Config, task_specs: tuple[Nest, Nest] | None = None) -> None:
        observation_spec, action_spec = task_specs or log_specs.own_specs(log)
        threads.start_tensorflow(observation_spec, config)
        if not all(leaf.dtype.is_integer for leaf in tf.nest.flatten(action_spec)):
            raise DataError("fit needs discrete actions, but the log's are not whole numbers. Number them from 0.")
        log, held_out, judged = _split(log, config.seed)
        self._critic = fqe.FittedQ(log.take(judged), seed=config.seed)
        self._judged_held_out = held_out[judged]
        if self._critic.sees_time:
            # No step beyond the time limit was logged, and the observation shows that the limit has come.
            log = log.replace(terminations=log.terminations | (log.age == self._critic.horizon - 1))
        if not log.is_transition[~held_out].any():
            raise DataError("No step of the log is followed by another of its episode, or ends it by a termination.")
        self._log = log_replay.conformed(log, *task_specs) if task_specs else log
        self._judged = self._log.take(judged)

        # Streams of many episodes each are of like length, so each frame is as likely to be drawn.
        count = int(np.clip(len(log) // (20 * log.lengths.max()), 1, _MOST_STREAMS))
        self._streams = log.streams(count, ~held_out)
        config = _with_defaults(config, log.steps, self._streams.shape)
        self._stage_steps = period = int(config.eval_steps)
        self._weights = _NAMED_PENALTIES.get(config.penalty, (config.penalty,))
        # Each stage has the schedules of a run of its own length.
        stage = config.replace(steps=period)
        learner = builders.learner(stage, observation_spec, action_spec, count, penalty=self._penalty, period=period)
        learner.config = learner.config.replace(steps=config.steps)
        super().__init__(learner, self._evaluate)
        if self._log.labels:
            self.exported_policy = LabelledPolicy(learner.policy, self._log.labels)
        digest = hashlib.sha256(log.rewards.tobytes() + flat_rows(log.actions).tobytes()).hexdigest()[:8]
        self.description["the log"] = f"{log.steps:,} steps with the checksum {digest}"
        self._policy = CompiledPolicy(learner.policy)
        self._estimates: dict[bytes, Estimate] = {}

    def start(self, is_resumed: bool) -> Loop:
        if not is_resumed:
            log_replay.fill(self.learner, self._log, self._streams)
        del self._log
        return UpdateLoop(self.learner)

    def _weight(self, steps: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._weights, tf.clip_by_value(steps // self._stage_steps, 0, len(self._weights) - 1))

    def _penalty(self, value: ActionValue, actions: Nest) -> tf.Tensor:
        return self._weight(self.learner.counters.steps()) * conservative_gap(value, actions, _TEMPERATURE)

    def take_statistics(self) -> dict[str, Any]:
        weight = float(self._weight(self.learner.counters.steps() - 1))
        return super().take_statistics() | {"figures": {"penalty": round(weight, 8)}, "epsilon": None}

    def estimate(self) -> Estimate:
        """Returns the estimate of the policy as it is now."""
        actions = actions_of(self._policy, self._judged.replace(labels={}))
        if (known := flat_rows(actions).tobytes()) not in self._estimates:
            self._estimates[known] = self._critic.estimate(actions, self._judged_held_out)
        return self._estimates[known]

    def _evaluate(self, stream: int, episodes: int, on_step: Callable[[], None]) -> Evaluation:
        result = self.estimate()
        figures = {name: getattr(result, name) for name in ("mean", "low", "high", "uncovered", "agreement")}
        return Evaluation((result.mean if stream == _SCORING_STREAM else result.low,), (0,), 0, figures)


def _split(log: Log, seed: int) -> tuple[Log, np.ndarray, np.ndarray]:
    """Returns the log with at least ten episodes, the frames to hold out, and those to judge by, which include them."""
    log = log.cut(
        fqe.LONGEST_EPISODE if len(log.starts) >= 10 else int(np.clip(log.steps // 10, 2, fqe.LONGEST_EPISODE))
    )
    before, most = log.shuffled_episodes(seed), fqe.most_frames(log)
    return log, before < min(_HELD_OUT * len(log), most), before < most


def _with_defaults(config: Config, log_steps: int, streams_shape: tuple[int, ...]) -> Config:
    """Resolves the settings that differ from those of training on an environment."""
    if config.eval_steps == 0:
        raise ConfigError("fit chooses its penalty and its stopping point by evaluations, so eval_steps cannot be 0.")
    if isinstance(config.steps, Default):
        config = config.replace(steps=960 * int(np.clip(log_steps // 2_500, 10, 100)))
    stage = _ROUND * math.ceil(max(config.steps, 1) / (_ROUND * len(PENALTIES)))
    config = defaults.filled(config, eval_steps=stage, steps_per_round=_ROUND, learning_starts=0)
    config = defaults.filled(
        config,
        updates_per_round=config.steps_per_round,
        target_update_steps=config.steps_per_round,
        novelty=0.0,
        action_gap=0.0,
        recency=1.0,
    )
    # The replay holds the whole log, and has room for a window even if that is tiny.
    return config.replace(num_envs=streams_shape[1], replay_capacity=(streams_shape[0] + 300) * streams_shape[1])
