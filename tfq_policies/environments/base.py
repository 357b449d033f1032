"""The interface through which the training loop steps any environment."""

import abc
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment

from tfq_policies.core import action_masks, specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import EnvironmentFault, TfqError

_INTEGERS = (int, np.integer)
FIRST, MID, LAST = 0, 1, 2
IDLE = -1
"""The step type of an environment that did not move. It repeats its observation, and its action is still to come."""


def guarded[Result](doing: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls an environment's own code, and reports what it raises as an `EnvironmentFault`."""
    try:
        return function(*arguments)
    except TfqError:
        raise
    except Exception as error:
        raise EnvironmentFault(f"The environment failed {doing}: {type(error).__name__}: {error}") from error


def leaf_reader(spec: tf.TensorSpec, *outer: int) -> Callable[[Any], np.ndarray]:
    """Returns a function that copies a value to an array of the spec's dtype and shape, or refuses it."""
    check, dtype = leaf_checker(spec, *outer), spec.dtype.as_numpy_dtype
    return lambda value: np.array(check(value), dtype, order="C")


def leaf_checker(spec: tf.TensorSpec, *outer: int) -> Callable[[Any], Any]:
    """Returns a function that gives a value back, fit to be assigned to an array of the spec, or refuses it."""
    shape, dtype = (*outer, *spec.shape), np.dtype(spec.dtype.as_numpy_dtype)
    name = specs.unlabelled(spec)
    is_mask = name.startswith(specs.ACTION_MASK)
    wider = np.dtype(np.float64) if dtype.kind == "f" else dtype

    def check(value: Any) -> np.ndarray:
        if type(value) is np.ndarray and value.shape == shape and (value.dtype is dtype or value.dtype is wider):
            return value
        given = np.asarray(value)
        # One number may come bare or in an array.
        if given.shape != shape and not given.size == math.prod(shape) == 1:
            raise EnvironmentFault(f"The environment gave {name!r} with shape {given.shape}, but declares {shape}.")
        if given.dtype.kind not in "biuf":
            raise EnvironmentFault(f"The environment gave {name!r} as {reprlib.repr(given.tolist())}, not as numbers.")
        array = action_masks.flags(given) if is_mask else given.astype(dtype, copy=False)
        if dtype.kind in "iu" and array is not given and (array != given).any():
            lost = given[array != given][0]
            raise EnvironmentFault(f"The environment gave {name!r} the value {lost}, but declares {dtype}.")
        return array.reshape(shape)

    if specs.kind_of(spec) is not specs.Kind.CATEGORICAL:
        return check
    low, high = spec.minimum.tolist(), spec.maximum.tolist()

    def check_category(value: Any) -> Any:
        if not shape and isinstance(value, _INTEGERS) and low <= value <= high:
            return value
        # A one-hot encoding would turn a value out of range into zeros, silently.
        array = check(value)
        if ((array < spec.minimum) | (array > spec.maximum)).any():
            raise EnvironmentFault(f"The environment gave {name!r} the value {array}, outside {low} to {high}.")
        return array

    return check_category


def env_seeds(seed: int | None, size: int) -> list[int | None]:
    """Returns a seed for each environment. Environment 0 takes `seed` itself; nearby seeds share no environment.

    Each is below 2**31, since many a simulator takes an int32.
    """
    if seed is None:
        return [None] * size
    return [own % 2**31 for own in (int(seed), *np.random.SeedSequence(seed).generate_state(size - 1).tolist())]


def stack(rows: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Returns leaves `[size, ...]` from each environment's own leaves."""
    if len(rows) == 1:
        return [leaf[None] for leaf in rows[0]]
    return [np.array(column) for column in zip(*rows, strict=True)]


class EnvBatch(abc.ABC):
    """Copies of one environment, stepped together on flat lists of NumPy arrays.

    `reset` and `step` return `[step_type, reward, discount, *observation leaves]`, which is a flattened
    `TimeStep`. Each is a new array `[size, ...]` of its spec's dtype. An environment that returned `LAST`
    (discount 0 if terminated, 1 if truncated) ignores its next action and returns `FIRST`.
    """

    observation_spec: Nest
    action_spec: Nest
    tensor_environment: TFEnvironment | None = None
    """The same environments as a `TFEnvironment` that compiles under XLA, if the source is a tensor environment."""
    gymnasium_spec: Any = None
    """The `EnvSpec` of a Gymnasium environment that was made from an id."""
    mask_source = "the observation"
    """Where the environment gives its mask, if it has one."""
    left_out: Sequence[str] = ()
    """The entries of the environment's observation that are text, and are not passed on."""

    def __init__(self, size: int, seed: int | None, owned: Sequence[Any]) -> None:
        """`seed` serves the first reset, and `owned` are the environments to close."""
        self.size, self.is_open = size, True
        self._unused_seed = seed
        self._owned = list(owned)

    def reset(self, seed: int | None = None) -> list[np.ndarray]:
        """Starts a new episode in every environment. Without a seed, their random streams go on."""
        seed, self._unused_seed = self._unused_seed if seed is None else seed, None
        return guarded("in reset", self._reset, seed)

    def step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Takes the flattened actions, each `[size, ...]`."""
        return guarded("in step", self._step, actions)

    def has_legal_action(self, step: Sequence[np.ndarray]) -> np.ndarray:
        """Says of each environment whether the mask in a result of `reset` or `step` allows anything."""
        mask = specs.split_mask(self.observation_spec)[1]
        if mask is None:
            return np.ones(self.size, bool)
        # The mask's key sorts before that of the features.
        leaves = step[3 : 3 + len(tf.nest.flatten(mask))]
        return np.any([leaf.reshape(self.size, -1).any(axis=1) for leaf in leaves], axis=0)

    def latest_infos(self) -> list[Mapping[str, Any]]:
        """Returns each environment's latest `info`, or nothing if the source has none."""
        return []

    def render(self) -> np.ndarray:
        """Returns an RGB frame `[height, width, 3]` of environment 0."""
        frame = guarded("in render", self._render)
        if np.ndim(frame) != 3:
            raise EnvironmentFault("The environment renders no RGB frame. Make it with render_mode='rgb_array'.")
        return np.array(frame)

    def close(self) -> None:
        """Closes the environments that were made for this batch, and leaves the caller's open."""
        self.is_open = False
        while self._owned:
            guarded("in close", self._owned.pop().close)

    @abc.abstractmethod
    def _reset(self, seed: int | None) -> list[np.ndarray]: ...

    @abc.abstractmethod
    def _step(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    @abc.abstractmethod
    def _render(self) -> Any: ...
