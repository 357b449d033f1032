"""An epsilon, a temperature or a beta, which keeps changing after its reader has been traced."""

import functools
import inspect
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfq_policies.errors import ConfigError
from tfq_policies.xla import compilation

type Source = float | tf.Tensor | tf.Variable | Callable[[], float | tf.Tensor]

_LARGEST = float(np.finfo(np.float32).max)


class Hyperparameter(tf.__internal__.tracking.AutoTrackable):
    """Reads a number, tensor, variable, schedule or Python callable, and checks that it is in range.

    A callable that reads variables becomes part of the graph, and checkpoints hold those variables. Any
    other is called back from the graph, since tracing would freeze it. This is not a `tf.Module`, so that
    `policy.update()` never copies a step counter that a callable happens to read.

    Args:
        home: An object and the name of its attribute, if whatever is assigned there is to replace `source`.
    """

    def __init__(
        self, name: str, source: Source, maximum: float = math.inf, home: tuple[object, str] | None = None
    ) -> None:
        self._name = name
        self._maximum = maximum
        # A partial is not tracked, as a schedule or a policy would be.
        self._assigned = functools.partial(getattr, *home) if home else None
        self._follow(source)

    def _follow(self, source: Source) -> None:
        if isinstance(source, tf.keras.optimizers.schedules.LearningRateSchedule):
            raise ConfigError(f"{self._name} is a schedule with no step to follow. Pass `lambda: schedule(step)`.")
        if not callable(source) and (tf.executing_eagerly() or not tf.is_tensor(source)):
            self._checked(source)
        self._read = functools.partial(_value_of, source)
        self._variables = _variables_read_by(self._read) if callable(source) else []
        self._named_variables = _variables_named_by(source)

    @property
    def source(self) -> Source:
        """What the value comes from now."""
        if self._assigned and self._assigned() is not self._read.args[0]:
            self._follow(self._assigned())
        return self._read.args[0]

    @property
    def needs_python(self) -> bool:
        """Whether a graph cannot compute the value by itself."""
        return callable(self.source) and not self._variables

    def __call__(self) -> tf.Tensor:
        """Returns the present value, as float32."""
        if tf.executing_eagerly():
            return tf.__internal__.EagerTensor(self.current(), "")  # `tf.constant`, without its dispatch.
        if self.needs_python:  # Its variables may have been made since.
            self._variables = _variables_read_by(self._read)
        if not self.needs_python:
            # A graph cannot raise under XLA, so it keeps the probabilities valid instead.
            return tf.clip_by_value(tf.cast(self._read(), tf.float32), 0.0, self._maximum)
        if compilation.is_saving():
            with tf.init_scope():
                saved = self.current()
            return tf.constant(saved)
        if compilation.in_xla():
            raise ConfigError(
                f"{self._name} is a Python callable that reads no tf.Variable, so XLA would freeze it. "
                "Pass a number, a variable or a schedule."
            )
        return tf.ensure_shape(tf.py_function(self.current, [], tf.float32), [])

    def current(self) -> np.ndarray:
        """Returns the present value as a float32 array, outside any graph."""
        source = self.source
        return _as_array(source) if isinstance(source, float | int) else self._checked(_value_of(source))

    def _checked(self, given: float | tf.Tensor) -> np.ndarray:
        value = np.asarray(given, np.float64)
        if not ((value >= 0) & (value <= self._maximum)).all():
            raise ConfigError(f"{self._name} must be between 0 and {self._maximum:g}, but is {value}.")
        return _as_array(value)


def _as_array(value: float | np.ndarray) -> np.ndarray:
    return np.asarray(np.minimum(value, _LARGEST), np.float32)


def _value_of(source: Source) -> float | tf.Tensor:
    return compilation.with_autograph(source)() if callable(source) else source


def _variables_read_by(read: Callable[[], float | tf.Tensor]) -> list[tf.Variable]:
    try:
        return list(tf.function(read, autograph=False).get_concrete_function().variables)
    except Exception:  # It needs eager execution, or something that does not exist yet; calling it will tell.
        return []


def _variables_named_by(source: Source) -> list[tf.Variable]:
    """Returns the variables that a function mentions, which finds those read with `.numpy()` too."""
    if not inspect.isfunction(source):
        return []
    try:
        names = inspect.getclosurevars(source)
    except ValueError:  # It mentions a local name that is not bound yet.
        return []
    return [value for value in (*names.nonlocals.values(), *names.globals.values()) if isinstance(value, tf.Variable)]
