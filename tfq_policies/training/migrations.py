"""Reads the variables of an earlier format's checkpoint into today's parts."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfq_policies.core import specs
from tfq_policies.training.collector import Episode
from tfq_policies.training.learner import Learner
from tfq_policies.xla.table import Table

_FORMAT_1_COUNTS = 9


def stored_form(learner: Learner, version: int) -> tuple[Any, Callable[[], None]]:
    """Returns an object with the keys that a format gave `learner`, and what to call once it has been restored."""
    return _format_1(learner) if version == 1 else (learner, lambda: None)


def _format_1(learner: Learner) -> tuple[Any, Callable[[], None]]:
    collector, updater, counts = learner.collector, learner.updater, learner.counters.values
    spec = collector.env_states.spec
    # An episode was only its return and length, and exploration had no state.
    stored_envs = Table((spec[:-2], spec.episode[:2]), collector.num_envs)
    stored_counts = tf.Variable(tf.zeros([_FORMAT_1_COUNTS], tf.float64))

    def finish() -> None:
        counts[:_FORMAT_1_COUNTS].assign(stored_counts)
        frames, (total_reward, length) = stored_envs.read()
        episode = Episode(total_reward, length, *[tf.zeros_like(length)] * 3)
        collector.env_states.write((frames, episode, specs.zeros(spec.exploration_state, collector.num_envs)))

    parts = {"agent": updater.agent, "replay": updater.replay, "preprocessing": learner.policy.preprocessing}
    stored = tf.Module()
    for key, part in (parts | {"_ledger": stored_counts, "_lanes": stored_envs}).items():
        setattr(stored, key, part)
    return stored, finish
