"""Epsilon-greedy exploration that holds each random action for a while (Dabney et al., 2021)."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.utils import nest_utils

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.factored import FactoredActionValue
from tfq_policies.action_values.quadratic import QuadraticActionValue
from tfq_policies.action_values.recoded import RecodedActionValue
from tfq_policies.core import masking, randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.exploration import rules
from tfq_policies.exploration.strategies import Choice, EpsilonGreedy

_LENGTH_STREAM = 0x686F6C64


class HeldEpsilonGreedy(EpsilonGreedy):
    """Repeats a random action, while it stays legal, for n steps or more with chance 1 / n, up to `most_steps`.

    It does so in up to half of the episodes, since some tasks are explored better by short and varied moves:
    in fewer as `rate` falls, unless `need()`, from 0 to 1, is higher.
    """

    def __init__(self, most_steps: int, need: Callable[[], tf.Tensor]) -> None:
        self._most_steps, self._need = most_steps, need

    def state_spec(self, action_spec: Nest) -> Nest:
        count = tf.TensorSpec([], tf.int32)
        return specs.batched(action_spec), count, count

    def choose(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor, state: Nest) -> Choice:
        held, steps_left, longest = state
        action, explored = rules.choose(value, rate, seed)
        holds = (steps_left > 0) & _is_legal(value, held)
        action = specs.where_rows(holds, tf.nest.pack_sequence_as(action, tf.nest.flatten(held)), action)
        coin, share = tf.unstack(randomness.uniform([2, *steps_left.shape], randomness.fold(seed, _LENGTH_STREAM)))
        longest = tf.where(
            longest > 0, longest, tf.where(2 * coin < tf.maximum(rate, self._need()), self._most_steps, 1)
        )
        length = tf.where(explored, tf.minimum(tf.cast(1 / share, tf.int32), longest), 1)
        return Choice(action, holds | explored, (action, tf.where(holds, steps_left, length) - 1, longest))


@functools.singledispatch
def _is_legal(value: Any, action: Nest) -> tf.Tensor:
    """Says of each row whether `action` is known to be legal. What is not is never held."""
    return tf.constant(isinstance(value, QuadraticActionValue))


@_is_legal.register
def _discrete(value: DiscreteActionValue, action: Nest) -> tf.Tensor:
    legal = masking.masked_fill(tf.ones_like(value.q_values, tf.float32), value.mask, 0.0)
    return masking.pick(legal, specs.to_index(action, value.shift)) > 0


@_is_legal.register
def _factored(value: FactoredActionValue, action: Nest) -> tf.Tensor:
    actions = nest_utils.flatten_up_to(value.branches, action, check_types=False)
    legal = list(map(_is_legal, tf.nest.flatten(value.branches), actions, strict=True))
    return specs.rows_equal(legal, [True] * len(legal), value.batch_rank)


@_is_legal.register
def _recoded(value: RecodedActionValue, action: Nest) -> tf.Tensor:
    return _is_legal(value._inner, value.encode(action))
