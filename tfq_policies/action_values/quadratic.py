"""Q-values that are quadratic in a continuous action (NAF; Gu et al., 2016)."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.action_values import box_quadratic
from tfq_policies.action_values.base import ActionValue, as_floats, describe, slice_batch
from tfq_policies.errors import SpecError


class QuadraticActionValue(ActionValue):
    """Q(a) = v - (a - mu)' mat (a - mu) / 2.

    With bounds, the greedy action is the true maximiser inside the box, which clipping `mu` is not.
    """

    def __init__(
        self,
        mu: tf.Tensor,
        mat: tf.Tensor,
        v: tf.Tensor,
        min_action: float | tf.Tensor | None = None,
        max_action: float | tf.Tensor | None = None,
    ) -> None:
        """`mu` is `[..., D]`, `mat` `[..., D, D]` and positive semi-definite, `v` `[..., 1]`, a bound `[]` or `[D]`."""
        self.mu = as_floats(mu, "mu", "D")
        self.mat, self.v = self._like_mu(mat), self._like_mu(v)
        self.min_action = None if min_action is None else self._like_mu(min_action)
        self.max_action = None if max_action is None else self._like_mu(max_action)
        self._check_shapes()
        low, high = (tf.get_static_value(bound) for bound in self._bounds())
        if low is not None and high is not None and np.any(low > high):
            raise SpecError(f"min_action {low} is above max_action {high}.")

    def _like_mu(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(values, dtype_hint=self.mu.dtype), self.mu.dtype)

    def _bounds(self) -> tuple[tf.Tensor, tf.Tensor]:
        return (
            self._like_mu(-math.inf) if self.min_action is None else self.min_action,
            self._like_mu(math.inf) if self.max_action is None else self.max_action,
        )

    def _check_shapes(self) -> None:
        batch, width = self.mu.shape[:-1], self.mu.shape[-1:]
        allowed = {"mat": [batch + width + width], "v": [batch + [1]]}  # noqa: RUF005
        allowed["min_action"] = allowed["max_action"] = [width, [], [1]]
        for name, shapes in allowed.items():
            given = getattr(self, name)
            if given is not None and not any(given.shape.is_compatible_with(shape) for shape in shapes):
                raise SpecError(f"{name} has shape {given.shape}, but mu of shape {self.mu.shape} needs {shapes[0]}.")

    @property
    def greedy_actions(self) -> tf.Tensor:
        if self.min_action is None and self.max_action is None:
            return self.mu
        return box_quadratic.minimise(self.mu, self.mat, *self._bounds())

    def evaluate_actions(self, actions: tf.Tensor) -> tf.Tensor:
        actions = self._like_mu(actions)
        if not actions.shape[-1:].is_compatible_with(self.mu.shape[-1:]):
            raise SpecError(f"Actions of shape {actions.shape} do not fit mu of shape {self.mu.shape}.")
        offset = actions - self.mu
        return self.v[..., 0] - tf.reduce_sum(offset[..., :, None] * self.mat * offset[..., None, :], axis=[-2, -1]) / 2

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return (self.mu, self.mat, self.v)

    def __getitem__(self, index: Any) -> QuadraticActionValue:
        mu, mat, v = slice_batch(self.mu, index, 1), slice_batch(self.mat, index, 2), slice_batch(self.v, index, 1)
        return QuadraticActionValue(mu, mat, v, self.min_action, self.max_action)

    def __repr__(self) -> str:
        return f"QuadraticActionValue(greedy_actions={describe(self.greedy_actions)}, v={describe(self.v[..., 0])})"
