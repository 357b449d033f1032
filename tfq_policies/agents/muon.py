"""Muon (Jordan et al., 2024): steps that move a hidden layer about equally in every direction that it has learnt of."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfq_policies.agents.updates import GatedAdam
from tfq_policies.networks.packed import Place

# Each is the odd quintic that strays least from 1: on [0.03, 1.01], and then on what the first makes of that.
_QUINTICS = ((7.2994, -20.1711, 14.4541), (2.9251, -2.1883, 0.4762))
# The size of a step for each weight, and the decay of the weight, in learning rates.
_STEP, _DECAY = 0.4, 0.1


def orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    """Returns `matrix` with each singular value above 3% of its norm within 0.4 of 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalized(tf.transpose(matrix)))
    matrix = tf.math.l2_normalize(matrix, epsilon=1e-24)
    for linear, cubic, quintic in _QUINTICS:
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = linear * matrix + (cubic * gram + quintic * (gram @ gram)) @ matrix
    return matrix


class GatedMuon(GatedAdam):
    """Steps the matrices at `kernels()` along their orthogonalised momentum, and every other weight as Adam does.

    All weights decay a little. Its variables are Adam's, so a run may change from one to the other.
    """

    momentum = 0.95

    def __init__(
        self, learning_rate: Callable[[], tf.Tensor], epsilon: float, kernels: Callable[[], Sequence[Place]]
    ) -> None:
        super().__init__(learning_rate, epsilon)
        self._rate, self._kernels = learning_rate, kernels

    def apply_if(self, condition: tf.Tensor, pairs: Sequence[tuple[tf.Tensor, tf.Variable]]) -> None:
        before = [variable.read_value() for _, variable in pairs]
        super().apply_if(condition, pairs)
        for (gradient, variable), old in zip(pairs, before, strict=True):
            places = [place for place in self._kernels() if place.variable is variable]
            ahead = self.momentum * self.get_slot(variable, "m") + (1 - self.momentum) * gradient  # Nesterov's.
            new = self._stepped(variable, old, ahead, places) - self._rate() * _DECAY * old
            variable.assign(tf.where(condition, new, old))

    def _stepped(self, by_adam: tf.Tensor, old: tf.Tensor, momentum: tf.Tensor, places: Sequence[Place]) -> tf.Tensor:
        """Returns `by_adam`, with Muon's step from `old` at each of the `places`, which are in order."""
        flat, old, momentum = (tf.reshape(each, [-1]) for each in (by_adam, old, momentum))
        pieces, end = [], 0
        for _, span, shape in places:
            direction = tf.reshape(orthogonalized(tf.reshape(momentum[span], shape)), [-1])
            step = _STEP * math.sqrt(max(shape)) * direction
            pieces += [flat[end : span.start], old[span] - self._rate() * step]
            end = span.stop
        return tf.reshape(tf.concat([*pieces, flat[end:]], 0), by_adam.shape)
