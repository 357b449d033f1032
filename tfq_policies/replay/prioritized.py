"""Proportional prioritized replay (Schaul et al., 2016)."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

from tfq_policies.core.stock_classes import replaces
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.replay.base import Draw, FrameBuffer
from tfq_policies.replay.frames import Added
from tfq_policies.replay.priority_tree import PriorityTree
from tfq_policies.xla.atomic_calls import as_tensor
from tfq_policies.xla.compilation import barrier
from tfq_policies.xla.hyperparameter import Hyperparameter, Source

# Keeps every priority drawable, and their sum finite.
_SMALLEST_PRIORITY, _LARGEST_PRIORITY = 1e-30, 1e27


class PrioritizedInfo(NamedTuple):
    """Stock's `BufferInfo`, and the importance weights `[B]` to pass to `agent.train`."""

    ids: tf.Tensor
    probabilities: tf.Tensor
    weights: tf.Tensor


@replaces(TFUniformReplayBuffer)
class PrioritizedReplayBuffer(FrameBuffer):
    """Draws each transition in proportion to `(|TD error| + epsilon) ** alpha`.

    A new one gets the largest priority so far. A window that reaches the newest frame ends there, as it
    would at a time limit. The other arguments are those of `FrameBuffer`.

    Args:
        alpha: From 0, which is uniform, to 1.
        beta: From 0 to 1, or a variable or schedule. An importance weight is `(N * probability) ** -beta`,
            divided by the largest in the whole buffer.
        epsilon: Keeps a transition with no error in play.
    """

    def __init__(
        self,
        *args: Any,
        alpha: float = 0.6,
        beta: Source = 0.4,
        epsilon: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        for name, value in {"alpha": alpha, "epsilon": epsilon}.items():
            if isinstance(value, int | float) and not 0 <= value <= 1:
                raise ConfigError(f"{name} must be between 0 and 1, but is {value}.")
        super().__init__(*args, **kwargs)
        if self._frames.has_episodes and self._max_length < 2:
            raise ConfigError(f"max_length must hold a whole transition, but is {self._max_length}.")
        self._alpha, self._beta, self._epsilon = alpha, Hyperparameter("beta", beta, maximum=1), epsilon
        with tf.device(self.device), tf.init_scope():
            self._tree = PriorityTree(self._frames.slots)
            self._largest = tf.Variable(1.0, False, name="largest_priority")

    def _note(self, added: Added, active: tf.Tensor) -> None:
        frames, env_index, time = self._frames, self._frames.env_indices(), added.before.frames
        if not frames.has_episodes:
            self._tree.set(frames.slot(env_index, time, active), tf.where(active, self._largest, 0.0))
            return
        # The new frame has no successor yet, and the one whose stack it overwrote can no longer be served.
        changes = [(time - 1, added.follows_start, self._largest), (time, active, 0.0)]
        if frames.frame_stack > 1:
            broken = time + frames.frame_stack - 1
            changes.append((broken, active & (broken >= frames.length), 0.0))
        slots = [frames.slot(env_index, at, applies) for at, applies, _ in changes]
        priorities = [tf.where(applies, priority, 0.0) for _, applies, priority in changes]
        self._tree.set(tf.concat(slots, axis=0), tf.concat(priorities, axis=0))

    def can_sample(self, num_steps: int) -> tf.Tensor:
        return self._tree.total > 0

    def smallest_probability(self) -> tf.Tensor:
        """Returns the chance of the least likely transition, which has the largest importance weight."""
        return self._tree.smallest / self._tree.total

    def _draw(self, count: int, num_steps: int, seed: tf.Tensor) -> Draw:
        if num_steps > 1 and not self._frames.has_episodes:
            raise SpecError("A prioritized replay serves windows only if its data_spec is a Trajectory.")
        slots, priorities = self._tree.draw(count, seed)
        env_index = tf.cast(slots // self._max_length, tf.int64)
        newest = tf.gather(self._frames.cursors.frames, env_index) - 1
        time = newest - (newest - tf.cast(slots, tf.int64)) % self._max_length
        return Draw(env_index, time, priorities / self._tree.total, self._tree.smallest / priorities)

    def _info(self, ids: tf.Tensor, draw: Draw) -> PrioritizedInfo:
        return PrioritizedInfo(ids, draw.probabilities, draw.weights)

    def _annealing(self) -> list[tf.Tensor]:
        return [self._beta()] if self._beta.needs_python else []

    def _annealed(self, info: PrioritizedInfo, *beta: tf.Tensor) -> PrioritizedInfo:
        return info._replace(weights=info.weights ** (beta[0] if beta else self._beta()))

    def update_priorities(self, ids: tf.Tensor, td_errors: tf.Tensor) -> None:
        """Sets the priorities of sampled windows from their TD errors.

        Args:
            ids: The sample's `info.ids`, `[B]` or `[B, T]`. A frame that has since been overwritten is skipped.
            td_errors: `[B]`, or `[B, ...]`, of which the largest counts. One that is not finite is skipped.
        """
        ids = ids if isinstance(ids, tf.Tensor) else as_tensor(ids, tf.int64)
        errors = td_errors if isinstance(td_errors, tf.Tensor) else as_tensor(td_errors, tf.float32)
        self._atomically(self._reprioritize, (), [ids, errors])

    def _reprioritize(self, ids: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
        if not ids.shape[:1].is_compatible_with(errors.shape[:1]):
            raise SpecError(f"ids of shape {ids.shape} do not fit td_errors of shape {errors.shape}.")
        ids, errors = tf.cast(ids, tf.int64), tf.cast(errors, tf.float32)
        ids = ids[:, 0] if ids.shape.rank == 2 else tf.reshape(ids, [-1])
        errors = tf.reduce_max(tf.reshape(tf.abs(errors), [tf.size(ids), -1]), axis=1)
        env_index, time = ids % self._batch_size, ids // self._batch_size
        frames = tf.gather(self._frames.cursors.frames, env_index)
        is_drawable = self._tree.get(self._frames.slot(env_index, time)) > 0
        applies = tf.math.is_finite(errors) & is_drawable & (time >= self._frames.oldest(frames)) & (time < frames)
        priorities = tf.clip_by_value((errors + self._epsilon) ** self._alpha, _SMALLEST_PRIORITY, _LARGEST_PRIORITY)
        priorities = tf.where(applies, priorities, 0.0)
        self._tree.set(barrier(self._frames.slot(env_index, time, applies)), priorities)
        return self._largest.assign(tf.maximum(self._largest, tf.reduce_max(priorities))).read_value()

    def _clear(self, clear_all_variables: bool = False) -> None:
        super()._clear(clear_all_variables)
        self._tree.clear()
        self._largest.assign(1.0)
