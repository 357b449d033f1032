"""Environments as pure, batched functions, and the `TFEnvironment` that runs them."""

import abc
import secrets

import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, TimeStep, time_step
from tf_agents.utils import nest_utils

from tfq_policies.core import masking, randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.environments import spaces
from tfq_policies.errors import SpecError

# Keeps an environment's random numbers apart from those of an agent with the same seed.
_ENVIRONMENT_STREAM = 0x656E76
# In place of the count of an episode's steps.
_ENDED, _NEVER_RESET = -1, -2


class TensorEnvironment(abc.ABC):
    """A task whose `reset`, `step` and `observe` are pure functions of tensors with a leading batch dimension.

    The state is any nest of tensors `[B, ...]`. A seed is a stateless seed `[2]`, new on each call: draw from
    it with `tfq_policies.core.randomness`, whose numbers are the same with and without XLA.
    """

    observation_spec: Nest
    """Specs of one observation. A masked task has `{"observation": ..., "action_mask": ...}`."""
    action_spec: Nest
    """Bounded specs of one action."""
    max_episode_steps: int | None = None
    """An episode is truncated after this many steps."""

    @abc.abstractmethod
    def reset(self, batch_size: int, seed: tf.Tensor) -> Nest:
        """Returns the first states of `batch_size` episodes."""

    @abc.abstractmethod
    def step(self, state: Nest, action: Nest, seed: tf.Tensor) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        """Returns the next state, the reward `[B]`, and whether the episode terminated `[B]`."""

    def observe(self, state: Nest) -> Nest:
        """Returns the observation of a state: by default, the state itself."""
        return state

    def as_tf_environment(self, batch_size: int = 1, seed: int | None = None) -> TensorTFEnvironment:
        """Returns `batch_size` copies of the task as a TF-Agents environment that compiles under XLA."""
        return TensorTFEnvironment(self, batch_size, seed)


class _Specs:
    """Holds nests of specs where `tf.Module` does not wrap them for tracking."""

    def __init__(self, task: TensorEnvironment, state: Nest) -> None:
        for name in ("observation_spec", "action_spec"):
            if not hasattr(task, name) or callable(getattr(task, name)):
                raise SpecError(f"{type(task).__name__} needs an attribute {name} that holds a nest of specs.")
        features, mask = specs.split_mask(tensor_spec.from_spec(task.observation_spec))
        if mask is not None:
            mask = tf.nest.map_structure(lambda spec: tf.TensorSpec(spec.shape, tf.bool, spec.name), mask)
        self.time_step = time_step.time_step_spec(specs.join_mask(spaces.with_kinds(features), mask))
        self.action = tensor_spec.from_spec(task.action_spec)
        self.state = tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), state)


class TensorTFEnvironment(TFEnvironment, tf.Module):
    """Runs a `TensorEnvironment`, with its time limit and automatic resets.

    An environment that returned `LAST` ignores its next action and returns `FIRST`. All state, random state
    included, is in variables, so a `tf.train.Checkpoint` of this object restores it exactly.
    """

    def __init__(self, task: TensorEnvironment, batch_size: int, seed: int | None) -> None:
        TFEnvironment.__init__(self, batch_size=batch_size)
        tf.Module.__init__(self, name="tensor_environment")
        self.task = task
        with tf.init_scope():
            self._seed = tf.Variable(_first_seed(seed), trainable=False, name="seed")
            state = task.reset(batch_size, randomness.fold(self._seed, 0))
            self._specs = _Specs(task, state)
            leaves = tf.nest.flatten(self._fit("state", state, self._specs.state))
            self._state = [tf.Variable(leaf, trainable=False, name="state") for leaf in leaves]
            never_reset = tf.constant(_NEVER_RESET, tf.int64, [batch_size])
            self._steps = tf.Variable(never_reset, trainable=False, name="steps")
            self._reward_and_discount = tf.Variable(self._first_reward_and_discount(), trainable=False, name="outcome")

    def time_step_spec(self) -> TimeStep:
        return self._specs.time_step

    def action_spec(self) -> Nest:
        return self._specs.action

    def seed(self, seed: int) -> None:
        """Restarts the random stream."""
        self._seed.assign(_first_seed(seed))

    def _current_time_step(self) -> TimeStep:
        # As in TF-Agents, asking before any reset starts the episodes, whose first states are ready.
        steps = tf.where(tf.equal(self._steps, _NEVER_RESET), tf.zeros_like(self._steps), self._steps)
        self._steps.assign(steps)
        return self._time_step(self._read_state(), steps, self._reward_and_discount.read_value())

    def _reset(self) -> TimeStep:
        state = self._first_state(self._next_seed())
        return self._move_to(state, tf.zeros_like(self._steps), self._first_reward_and_discount())

    def _step(self, action: Nest) -> TimeStep:
        seed = self._next_seed()
        action = self._fit("action", action, self._specs.action)
        state, reward, terminated = self.task.step(self._read_state(), action, randomness.fold(seed, 1))
        state = self._fit("state", state, self._specs.state)
        reward = self._fit("reward", reward, tf.TensorSpec([], tf.float32))
        terminated = self._fit("terminated", terminated, tf.TensorSpec([], tf.bool))

        starting = self._steps < 0
        steps = self._steps + 1
        limit = self.task.max_episode_steps
        ended = terminated if limit is None else terminated | (steps >= limit)
        steps = tf.where(starting, tf.zeros_like(steps), tf.where(ended, tf.constant(_ENDED, tf.int64), steps))
        reward_and_discount = tf.stack([tf.where(starting, 0.0, reward), tf.cast(starting | ~terminated, tf.float32)])
        return self._move_to(specs.where_rows(starting, self._first_state(seed), state), steps, reward_and_discount)

    def _next_seed(self) -> tf.Tensor:
        seed = self._seed + tf.constant([0, 1], tf.int64)
        self._seed.assign(seed)
        return seed

    def _first_state(self, seed: tf.Tensor) -> Nest:
        return self._fit("state", self.task.reset(self.batch_size, randomness.fold(seed, 0)), self._specs.state)

    def _first_reward_and_discount(self) -> tf.Tensor:
        return tf.constant([[0.0] * self.batch_size, [1.0] * self.batch_size])

    def _read_state(self) -> Nest:
        return tf.nest.pack_sequence_as(self._specs.state, [variable.read_value() for variable in self._state])

    def _move_to(self, state: Nest, steps: tf.Tensor, reward_and_discount: tf.Tensor) -> TimeStep:
        for variable, leaf in zip(self._state, tf.nest.flatten(state), strict=True):
            variable.assign(leaf)
        self._steps.assign(steps)
        self._reward_and_discount.assign(reward_and_discount)
        return self._time_step(state, steps, reward_and_discount)

    def _time_step(self, state: Nest, steps: tf.Tensor, reward_and_discount: tf.Tensor) -> TimeStep:
        step_type = tf.where(steps < 0, StepType.LAST, tf.where(steps > 0, StepType.MID, StepType.FIRST))
        observation = self._fit("observation", self.task.observe(state), self._specs.time_step.observation)
        return TimeStep(step_type, *tf.unstack(reward_and_discount), observation)

    def _fit(self, name: str, values: Nest, spec: Nest) -> Nest:
        """Returns `values` in the dtypes of `spec`, and refuses another structure or shape."""
        name = f"The {name} of {type(self.task).__name__}"

        def fit(leaf_spec: tf.TensorSpec, value: tf.Tensor) -> tf.Tensor:
            value = masking.flags(value) if leaf_spec.dtype == tf.bool else tf.cast(value, leaf_spec.dtype)
            shape = tf.TensorShape([self.batch_size, *leaf_spec.shape])
            if not value.shape.is_compatible_with(shape):
                raise SpecError(f"{name} has shape {value.shape}, but needs {shape}.")
            return value if value.shape.is_fully_defined() else tf.ensure_shape(value, shape)

        try:
            leaves = nest_utils.flatten_up_to(spec, values, check_types=False)
        except (TypeError, ValueError) as error:
            raise SpecError(f"{name} does not have the structure of {spec}.") from error
        return tf.nest.pack_sequence_as(spec, [fit(*pair) for pair in zip(tf.nest.flatten(spec), leaves, strict=True)])


def _first_seed(seed: int | None) -> tf.Tensor:
    key = secrets.randbits(63) if seed is None else seed
    return randomness.fold(tf.constant([key, 0], tf.int64), _ENVIRONMENT_STREAM)
