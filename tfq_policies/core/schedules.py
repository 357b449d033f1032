"""Numbers that change with a step counter, inside the graph."""

import tensorflow as tf

from tfq_policies.errors import ConfigError


def linear(start: float, end: float, length: int, step: tf.Tensor) -> tf.Tensor:
    """Returns the float32 value that goes from `start` to `end` over `length` steps, and stays there."""
    if start == end or length == 0:
        return tf.constant(end, tf.float32)
    progress = tf.clip_by_value(tf.cast(step, tf.float32) / length, 0.0, 1.0)
    return (1.0 - progress) * start + progress * end


def at(schedule: float | tuple[float, float, int], step: tf.Tensor) -> tf.Tensor:
    """Returns the value at `step` of a number, or of `(start, end, length)`."""
    return linear(*schedule, step) if isinstance(schedule, tuple) else tf.constant(schedule, tf.float32)


class LinearSchedule(tf.Module):
    """A callable that goes from `start` to `end` as the variable `step` goes from 0 to `length`.

    Pass it as an epsilon, a temperature, a beta or a Keras learning rate. A checkpoint of it holds `step`.
    """

    def __init__(self, start: float, end: float, length: int, step: tf.Variable) -> None:
        super().__init__(name="linear_schedule")
        if length < 0:
            raise ConfigError(f"A schedule's length must be 0 or more, but is {length}.")
        self.start, self.end, self.length = start, end, length
        self._checkpoint = tf.__internal__.tracking.AutoTrackable()  # Not a module, so `policy.update()` leaves it.
        self._checkpoint.step = step

    def __call__(self) -> tf.Tensor:
        return linear(self.start, self.end, self.length, self._checkpoint.step)
