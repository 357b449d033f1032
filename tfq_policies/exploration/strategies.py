"""How a training run explores. The built-in strategies draw as the public policies do, with `rules`."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfq_policies.action_values.base import ActionValue
from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.exploration import rules


class Choice(NamedTuple):
    """An action for each of `[B]` environments, whether it is exploratory, and the strategy's next state."""

    action: Nest
    explored: tf.Tensor
    state: Nest = ()


class Exploration(abc.ABC):
    """Chooses the actions of a training run. A subclass gives `draw`, and `choose` too if it has a state."""

    def state_spec(self, action_spec: Nest) -> Nest:
        """Returns the spec of what is remembered of one environment. It is zeros when an episode starts."""
        return ()

    @abc.abstractmethod
    def draw(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor) -> Nest:
        """Returns legal actions `[B]`. `rate` follows the setting `epsilon`, and `seed` is stateless."""

    def choose(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor, state: Nest) -> Choice:
        """Returns the actions of `draw`, of which those that are not greedy count as exploratory."""
        greedy = value.greedy_actions
        action = tf.nest.map_structure(lambda own, like: tf.cast(own, like.dtype), self.draw(value, rate, seed), greedy)
        return Choice(action, ~specs.rows_equal(action, greedy, 1), state)


class EpsilonGreedy(Exploration):
    """Takes a uniformly random legal action with probability `rate`."""

    def draw(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor) -> Nest:
        return rules.choose(value, rate, seed)[0]

    def choose(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor, state: Nest) -> Choice:
        return Choice(*rules.choose(value, rate, seed))


class Boltzmann(Exploration):
    """Draws legal actions in proportion to `exp(Q / rate)`."""

    def draw(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor) -> Nest:
        return rules.sample(value, rules.boltzmann(value, rate), randomness.fold(seed, 0))


class AfterWarmUp(Exploration):
    """Takes uniformly random legal actions while `is_warming()`, and then those of `strategy`."""

    def __init__(self, strategy: Exploration, is_warming: Callable[[], tf.Tensor]) -> None:
        self._strategy, self._is_warming = strategy, is_warming

    def state_spec(self, action_spec: Nest) -> Nest:
        return self._strategy.state_spec(action_spec)

    def draw(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor) -> Nest:
        return self._strategy.draw(value, rate, seed)

    def choose(self, value: ActionValue, rate: tf.Tensor, seed: tf.Tensor, state: Nest) -> Choice:
        own, is_warming = self._strategy.choose(value, rate, seed, state), self._is_warming()
        action = specs.where_rows(is_warming, rules.choose(value, 1.0, seed)[0], own.action)
        return Choice(action, is_warming | own.explored, own.state)
