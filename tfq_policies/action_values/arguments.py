"""The Q-values of one argument, which may differ between the G functions that use it."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfq_policies.action_values.base import slice_batch
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.core import masking

_MAPS_AT_ONCE = 8


class MapsByFunction(NamedTuple):
    """A Q-map for each of G functions, as the factors of `features @ weights[g] + offsets[g]`.

    With hundreds of functions the maps are too large to write out, and only a few are ever needed.

    Attributes:
        features: `[..., height, width, C]`.
        weights: `[G, C, K]`, where the head gives each action K numbers.
        offsets: `[..., G, K]`.
    """

    features: tf.Tensor
    weights: tf.Tensor
    offsets: tf.Tensor


class ArgumentValues(abc.ABC):
    """Q-values of an argument's A values, for each of the functions that use it."""

    @abc.abstractmethod
    def given(self, user: tf.Tensor) -> DiscreteActionValue:
        """Returns the values `[..., A]` under one function a row. `user`, `[...]`, is its place among the G."""

    @abc.abstractmethod
    def best(self, wanted: tf.Tensor) -> tf.Tensor:
        """Returns the largest legal value, which broadcasts to `[..., G]`, at least where it is `wanted`."""

    @property
    @abc.abstractmethod
    def params(self) -> tuple[tf.Tensor, ...]:
        """The tensors that gradients flow to."""

    @abc.abstractmethod
    def __getitem__(self, index: Any) -> ArgumentValues:
        """Returns the values of part of the batch."""


def _top(values: DiscreteActionValue) -> tf.Tensor:
    return tf.reduce_max(masking.ranked(values.q_values, values.mask), axis=-1)


@dataclasses.dataclass(frozen=True)
class TabulatedArgument(ArgumentValues):
    """Values that are written out.

    Attributes:
        outputs: `[..., G, *head.shape(A)]`, or with 1 for G if the functions share them.
        mask: `[..., A]` or None.
        read: Makes the action value of outputs and a mask.
        batch_rank: The rank of `[...]`.
    """

    outputs: tf.Tensor
    mask: tf.Tensor | None
    read: Callable[..., DiscreteActionValue]
    batch_rank: int

    def given(self, user: tf.Tensor) -> DiscreteActionValue:
        if self.outputs.shape[self.batch_rank] == 1:
            return self.read(tf.squeeze(self.outputs, self.batch_rank), mask=self.mask)
        return self.read(tf.gather(self.outputs, user, batch_dims=self.batch_rank), mask=self.mask)

    def best(self, wanted: tf.Tensor) -> tf.Tensor:
        return _top(self.read(self.outputs, mask=None if self.mask is None else self.mask[..., None, :]))

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return (self.outputs,)

    def __getitem__(self, index: Any) -> TabulatedArgument:
        event_rank = self.outputs.shape.rank - self.batch_rank
        outputs = slice_batch(self.outputs, index, event_rank)
        mask = None if self.mask is None else slice_batch(self.mask, index, 1)
        return TabulatedArgument(outputs, mask, self.read, outputs.shape.rank - event_rank)


@dataclasses.dataclass(frozen=True)
class FactorisedArgument(ArgumentValues):
    """Maps that are computed only for the functions that are asked about.

    Attributes:
        maps: The factors, with features flattened to `[..., A, C]`.
        mask: `[..., A]` or None.
        read: Makes the action value of numbers `[..., K, A]` and a mask.
    """

    maps: MapsByFunction
    mask: tf.Tensor | None
    read: Callable[..., DiscreteActionValue]

    def given(self, user: tf.Tensor) -> DiscreteActionValue:
        return self.read(_numbers(self.maps, user[..., None])[..., 0, :, :], mask=self.mask)

    def best(self, wanted: tf.Tensor) -> tf.Tensor:
        maps = MapsByFunction(*map(tf.stop_gradient, self.maps))
        count, _, size = maps.weights.shape
        at_once = min(count, max(_MAPS_AT_ONCE // size, 1))
        mask = None if self.mask is None else self.mask[..., None, :]
        # Each row's wanted functions are numbered from 0, and taken a few at a time until none is left.
        order = tf.where(wanted, tf.cumsum(tf.cast(wanted, tf.int32), axis=-1, exclusive=True), -1)
        last = tf.reduce_max(order)

        def take(start: tf.Tensor, best: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            is_taken = tf.equal(order[..., None, :], start + tf.range(at_once)[:, None])
            users = tf.reduce_sum(tf.where(is_taken, tf.range(count), 0), axis=-1)
            top = _top(self.read(_numbers(maps, users), mask=mask))
            found = tf.reduce_sum(tf.where(is_taken, top[..., None], 0), axis=-2)
            return start + at_once, tf.ensure_shape(best + found, best.shape)

        nothing = (tf.constant(0), tf.zeros_like(order, masking.wide_dtype(maps.features)))
        if at_once == count:
            return take(*nothing)[1]
        return tf.stop_gradient(tf.while_loop(lambda start, _: start <= last, take, nothing, parallel_iterations=1)[1])

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return tuple(self.maps)

    def __getitem__(self, index: Any) -> FactorisedArgument:
        features, weights, offsets = self.maps
        maps = MapsByFunction(slice_batch(features, index, 2), weights, slice_batch(offsets, index, 2))
        return FactorisedArgument(maps, None if self.mask is None else slice_batch(self.mask, index, 1), self.read)


def _numbers(maps: MapsByFunction, users: tf.Tensor) -> tf.Tensor:
    """Returns the maps `[..., N, K, A]` of N functions a row, `[..., N]`."""
    offsets = tf.gather(maps.offsets, users, batch_dims=users.shape.rank - 1)
    return tf.einsum("...nck,...ac->...nka", tf.gather(maps.weights, users), maps.features) + offsets[..., None]
