"""Heads: which action value a network's numbers form, and how they are pulled towards a target."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.distributional import DistributionalDiscreteActionValue
from tfq_policies.action_values.quantile import QuantileDiscreteActionValue
from tfq_policies.core import losses, randomness
from tfq_policies.errors import ConfigError

ElementLoss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class Target(NamedTuple):
    """`rewards + discounts * next value`, each `[...]`. The next value is an `Estimate`'s parts and weights."""

    rewards: tf.Tensor
    discounts: tf.Tensor
    parts: tf.Tensor
    weights: tf.Tensor

    def of(self, next_values: tf.Tensor) -> tf.Tensor:
        """Returns the target `[..., K]` of each of `next_values`."""
        return self.rewards[..., None] + self.discounts[..., None] * next_values

    def mean(self, parts: tf.Tensor) -> tf.Tensor:
        """Returns the weighted mean `[..., K]` of `parts`, `[..., P, K]`."""
        return tf.reduce_sum(self.weights[..., None] * parts, axis=-2)


@dataclasses.dataclass(frozen=True)
class Head(abc.ABC):
    """Gives each action K numbers.

    Attributes:
        joint: For a shaped or nested action, whether each combination has its own numbers. Otherwise each
            element is a branch.
        marginal: Whether a joint head still gives `q_values` element by element, as branches would.
        bins: If not 0, each element of a continuous action takes so many evenly spaced values.
    """

    joint: bool = dataclasses.field(default=False, kw_only=True)
    marginal: bool = dataclasses.field(default=False, kw_only=True)
    bins: int = dataclasses.field(default=0, kw_only=True)

    @property
    def size(self) -> int:
        """K."""
        return 1

    def shape(self, actions: int) -> list[int]:
        """Returns the shape of a network's output for one range of actions."""
        return [actions]

    @property
    def action_axis(self) -> int:
        """The axis of that shape, counted from the end, along which the actions lie."""
        return self.shape(-1).index(-1) - len(self.shape(-1))

    def arrange(self, numbers: tf.Tensor) -> tf.Tensor:
        """Returns `numbers`, `[..., K, A]`, as `[..., *shape(A)]`."""
        return numbers[..., 0, :]

    def network_arguments(self, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
        """Returns the keywords that the network is called with. There is a seed only in training."""
        return {}

    def action_value(self, outputs: tf.Tensor, **options: Any) -> DiscreteActionValue:
        """Returns the value of one range of actions. `options` are its mask, shift and dtype."""
        return DiscreteActionValue(outputs, **options)

    @abc.abstractmethod
    def loss(
        self, parts: tf.Tensor, target: Target, element_loss: ElementLoss, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the loss and the TD error, `[..., P]`, of `parts`, `[..., P, K]`, which were computed with `seed`."""


@dataclasses.dataclass(frozen=True)
class ScalarHead(Head):
    """One Q-value an action: the network gives `[..., A]`."""

    def loss(
        self, parts: tf.Tensor, target: Target, element_loss: ElementLoss, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        values = parts[..., 0]
        targets = target.of(target.mean(target.parts)) + tf.zeros_like(values)
        if values.shape[-1] == 1:  # A user's loss sees the shapes that stock TF-Agents gives it.
            return element_loss(targets[..., 0], values[..., 0])[..., None], targets - values
        return element_loss(targets, values), targets - values


@dataclasses.dataclass(frozen=True)
class CategoricalHead(Head):
    """C51 (Bellemare et al., 2017): the network gives logits `[..., A, atoms]` of returns from `v_min` to `v_max`."""

    atoms: int = 51
    v_min: float = -10.0
    v_max: float = 10.0

    def __post_init__(self) -> None:
        if self.atoms < 2 or not -math.inf < self.v_min < self.v_max < math.inf:
            raise ConfigError(f"C51 needs 2 or more atoms, and v_min below v_max, but got {self}.")

    @property
    def size(self) -> int:
        return self.atoms

    @property
    def support(self) -> np.ndarray:
        """The return that each atom stands for."""
        return np.linspace(self.v_min, self.v_max, self.atoms, dtype=np.float32)

    def shape(self, actions: int) -> list[int]:
        return [actions, self.atoms]

    def arrange(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.linalg.matrix_transpose(numbers)

    def action_value(self, outputs: tf.Tensor, **options: Any) -> DiscreteActionValue:
        return DistributionalDiscreteActionValue.from_logits(outputs, self.support, **options)

    def loss(
        self, parts: tf.Tensor, target: Target, element_loss: ElementLoss, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        atoms = tf.constant(self.support, parts.dtype)
        wanted = losses.project(target.of(atoms), target.mean(tf.nn.softmax(target.parts)), atoms)[..., None, :]
        # Projection clips, which would turn an infinite reward into an ordinary one.
        wanted += 0.0 * target.rewards[..., None, None]
        return -tf.reduce_sum(wanted * parts, axis=-1), tf.reduce_sum((wanted - tf.exp(parts)) * atoms, axis=-1)


@dataclasses.dataclass(frozen=True)
class QuantileHead(Head):
    """QR-DQN (Dabney et al., 2018): the network gives evenly spaced quantiles of the return, `[..., quantiles, A]`.

    Attributes:
        kappa: Errors below this count as in Huber's loss. It should be small beside the spread of the returns,
            or the mean of the quantiles leans towards their median.
    """

    quantiles: int = 32
    kappa: float = dataclasses.field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        if self.quantiles < 1:
            raise ConfigError(f"A quantile head needs 1 or more quantiles, but got {self.quantiles}.")

    @property
    def size(self) -> int:
        return self.quantiles

    def taus(self, seed: tf.Tensor | None) -> tf.Tensor:
        """Returns the quantile levels, `[quantiles]`."""
        return tf.constant((np.arange(self.quantiles) + 0.5) / self.quantiles, tf.float32)

    def shape(self, actions: int) -> list[int]:
        return [self.quantiles, actions]

    def arrange(self, numbers: tf.Tensor) -> tf.Tensor:
        return numbers

    def action_value(self, outputs: tf.Tensor, **options: Any) -> DiscreteActionValue:
        return QuantileDiscreteActionValue(outputs, **options)

    def loss(
        self, parts: tf.Tensor, target: Target, element_loss: ElementLoss, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        targets = target.of(target.mean(target.parts))[..., None, :]
        taus = tf.cast(self.taus(seed), parts.dtype)
        error = tf.reduce_mean(targets, axis=-1) - tf.reduce_mean(parts, axis=-1)
        return self.kappa * losses.quantile_huber(targets / self.kappa, parts / self.kappa, taus), error


@dataclasses.dataclass(frozen=True)
class ImplicitQuantileHead(QuantileHead):
    """IQN (Dabney et al., 2018): the network takes levels `taus`, `[quantiles]`, and gives `[..., quantiles, A]`.

    An update draws one level from each of `quantiles` equal intervals, for the whole batch. Acting uses
    their midpoints, so that a greedy policy is deterministic.
    """

    quantiles: int = 8

    def taus(self, seed: tf.Tensor | None) -> tf.Tensor:
        if seed is None:
            return super().taus(None)
        return super().taus(None) + (randomness.uniform([self.quantiles], seed) - 0.5) / self.quantiles

    def network_arguments(self, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
        return {"taus": self.taus(seed)}


@dataclasses.dataclass(frozen=True)
class QuadraticHead(ScalarHead):
    """NAF (Gu et al., 2016), for a continuous action `[D]`.

    The network gives `[..., 1 + D + D (D + 1) / 2]`: the state value, the best action before a sine maps it
    into its bounds, and the Cholesky factor of the curvature, whose diagonal comes first, before a softplus.
    """
