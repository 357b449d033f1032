"""The weights that have evaluated best."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import tensorflow as tf
from tf_agents.policies import tf_policy


class BestPolicy(tf.Module):
    """A copy of a policy's variables at its best evaluation. It is all in variables, so a checkpoint holds it."""

    def __init__(self, policy: tf_policy.TFPolicy) -> None:
        super().__init__(name="best_policy")
        live = list(policy.variables())
        self._live = lambda: live  # Kept from tracking, so that a checkpoint holds each variable under one name.
        self._weights = [tf.Variable(variable, trainable=False) for variable in live]
        self._return = tf.Variable(-math.inf, trainable=False, dtype=tf.float64)
        self._steps = tf.Variable(-1, trainable=False, dtype=tf.int64)

    @property
    def steps(self) -> int | None:
        """The step of the best evaluation, or None before the first."""
        steps = int(self._steps.numpy())
        return None if steps < 0 else steps

    @property
    def mean_return(self) -> float | None:
        return None if self.steps is None else float(self._return.numpy())

    def consider(self, mean_return: float, steps: int) -> None:
        """Keeps the policy's present weights unless earlier ones scored more. Of equals, the later has learnt more."""
        if mean_return >= self._return.numpy():
            self.keep(steps)
            self.score(mean_return)

    def keep(self, steps: int) -> None:
        """Keeps the policy's present weights, which are those of `steps`."""
        _assign([*self._weights, self._steps], [*self._live(), steps])

    def score(self, mean_return: float) -> None:
        """Sets the return that later weights must reach."""
        self._return.assign(mean_return)

    def forget(self) -> None:
        _assign([self._return, self._steps], [-math.inf, -1])

    def load(self) -> None:
        """Gives the policy its best weights, if it has been evaluated."""
        if self.steps is not None:
            _assign(self._live(), self._weights)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[None]:
        """Gives the policy its best weights for a while."""
        present = [variable.numpy() for variable in self._live()]
        try:
            self.load()
            yield
        finally:
            _assign(self._live(), present)


def _assign(variables: Sequence[tf.Variable], values: Sequence[object]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
