"""What the replay buffers share: TF-Agents' interface, over frames that XLA can store and read."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory
from tf_agents.utils import nest_utils

from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.replay.frames import Added, Frames
from tfq_policies.system import memory
from tfq_policies.xla import compilation, table

_MOST_FRAMES = 2**30
_BOOKKEEPING_BYTES = 20


class Draw(NamedTuple):
    """Where each of `[B]` samples begins, how likely it was, and its importance weight if beta were 1."""

    env_index: tf.Tensor
    time: tf.Tensor
    probabilities: tf.Tensor
    weights: tf.Tensor


class FrameBuffer(replay_buffer.ReplayBuffer):
    """A ring of `max_length` frames for each of `batch_size` environments.

    Each observation is stored once, in its own dtype. A sampled window of a `Trajectory` begins with a real
    transition and never leaves its episode: past the end it repeats the last frame, as `LAST` with no reward.
    An id is `time * batch_size + environment`.

    Args:
        frame_stack: Serves each observation with those before it on a new last axis, as `Preprocessing` does.
        seed: Makes the samples repeatable. By default it comes from TensorFlow's global seed.

    The other arguments are those of stock's `TFUniformReplayBuffer`; `table_fn` is not used.
    """

    def __init__(
        self,
        data_spec: Nest,
        batch_size: int = 1,
        max_length: int = 1000,
        scope: str = "TFUniformReplayBuffer",
        device: str = "cpu:*",
        table_fn: Any = None,
        dataset_drop_remainder: bool = False,
        dataset_window_shift: int | None = None,
        stateful_dataset: bool = False,
        *,
        frame_stack: int = 1,
        seed: int | None = None,
    ) -> None:
        data_spec = tensor_spec.from_spec(data_spec)
        batch_size, max_length = int(batch_size), int(max_length)
        capacity = batch_size * max_length
        if min(batch_size, frame_stack) < 1 or max_length < frame_stack + isinstance(data_spec, Trajectory):
            raise ConfigError(
                f"batch_size {batch_size}, max_length {max_length} and frame_stack {frame_stack} must each be 1 or "
                "more, and max_length must hold a whole transition."
            )
        size = capacity * (table.row_bytes(data_spec) + _BOOKKEEPING_BYTES)
        memory.require(size, f"A replay of {capacity:,} frames", "Lower its capacity.")
        if capacity > _MOST_FRAMES:
            raise ConfigError(f"A replay holds at most {_MOST_FRAMES:,} frames, but {capacity:,} were asked for.")
        super().__init__(data_spec, capacity, stateful_dataset)
        self.scope, self.device = scope, device
        self._batch_size, self._max_length = batch_size, max_length
        self._drop_remainder, self._window_shift = dataset_drop_remainder, dataset_window_shift
        with tf.device(device), tf.init_scope():
            self._frames = Frames(data_spec, batch_size, max_length, frame_stack)
            self._seed = tf.Variable(randomness.as_seed(None) if seed is None else [seed, 0], False, dtype=tf.int64)
            self._lock = tf.CriticalSection()
        self._locked = functools.cache(self._lock_and_compile)
        if frame_stack > 1 and not self._frames.has_episodes:
            raise SpecError("frame_stack needs a data_spec that is a Trajectory.")

    @property
    def frames(self) -> Frames:
        """The stored frames, to read by environment and time."""
        return self._frames

    def add(self, items: Nest, active: tf.Tensor) -> None:
        """Stores one frame for each environment that is `active`, without checks, for use in a larger graph."""
        self._note(self._frames.add(items, active), active)

    def sample(self, count: int, num_steps: int, seed: tf.Tensor) -> tuple[Nest, Any]:
        """Returns windows `[count, num_steps]` and their info, without checks, for use in a larger graph."""
        frames, info = self._sample(count, num_steps, seed)
        return frames, self._annealed(info)

    def _sample(self, count: int, num_steps: int, seed: tf.Tensor) -> tuple[Nest, Any]:
        draw = self._draw(count, num_steps, seed)
        frames, times = self._frames.window(draw.env_index, draw.time, num_steps)
        return frames, self._info(times * self._batch_size + draw.env_index[:, None], draw)

    @abc.abstractmethod
    def can_sample(self, num_steps: int) -> tf.Tensor:
        """Says whether there is a window of `num_steps` frames to serve."""

    @abc.abstractmethod
    def _note(self, added: Added, active: tf.Tensor) -> None:
        """Updates the sampler after a frame was stored."""

    @abc.abstractmethod
    def _draw(self, count: int, num_steps: int, seed: tf.Tensor) -> Draw: ...

    def _info(self, ids: tf.Tensor, draw: Draw) -> Any:
        return BufferInfo(ids, draw.probabilities)

    def _annealed(self, info: Any) -> Any:
        """Applies what may be a Python schedule, and so stays out of the buffer's compiled functions."""
        return info

    def _exclusively(self, method: Callable[..., Nest], *arguments: Nest) -> Nest:
        """Runs a compiled `method` while no other thread, such as a dataset's, is using the buffer."""
        return (method if compilation.in_xla() else self._locked(method))(*arguments)

    def _lock_and_compile(self, method: Callable[..., Nest]) -> Callable[..., Nest]:
        compiled = compilation.compiled(method)

        def locked(*arguments: Nest) -> Nest:
            with tf.device(self.device):
                return self._lock.execute(lambda: compiled(*arguments), exclusive_resource_access=False)

        return tf.function(locked, autograph=False)

    def _num_frames(self) -> tf.Tensor:
        return tf.reduce_sum(tf.minimum(self._frames.cursors.frames, self._max_length))

    def _add_batch(self, items: Nest) -> None:
        nest_utils.assert_same_structure(items, self.data_spec)
        pairs = zip(tf.nest.flatten(items), tf.nest.flatten(self.data_spec), strict=True)
        self._exclusively(self._add_leaves, *(tf.convert_to_tensor(leaf, spec.dtype) for leaf, spec in pairs))

    def _add_leaves(self, *leaves: tf.Tensor) -> tf.Tensor:
        def fit(leaf: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
            if not leaf.shape.is_compatible_with([self._batch_size, *spec.shape]) and leaf.shape != spec.shape:
                raise SpecError(f"A batch of {self._batch_size} items of {spec} cannot have shape {leaf.shape}.")
            return tf.broadcast_to(leaf, [self._batch_size, *spec.shape])

        batch = tf.nest.pack_sequence_as(
            self.data_spec, list(map(fit, leaves, tf.nest.flatten(self.data_spec), strict=True))
        )
        self.add(batch, tf.ones([self._batch_size], tf.bool))
        return tf.constant(0)  # The lock is held until there is a result.

    def get_next(
        self, sample_batch_size: int | None = None, num_steps: int | None = None, time_stacked: bool = True
    ) -> tuple[Nest, Any]:
        """Returns a sample and its info, as stock's does."""
        return self._get_next(sample_batch_size, num_steps, time_stacked)

    def _get_next(self, sample_batch_size: int | None, num_steps: int | None, time_stacked: bool) -> tuple[Nest, Any]:
        sizes = (None if size is None else int(size) for size in (sample_batch_size, num_steps))
        (frames, info), is_real = self._exclusively(self._next_sample, *sizes, time_stacked)
        if not compilation.in_xla():
            cause = f"{type(self).__name__} is empty, or holds no window of {num_steps or 1} frames. Add items first."
            tf.debugging.Assert(is_real, [cause])
        return frames, self._annealed(info)

    def _next_sample(self, sample_batch_size: int | None, num_steps: int | None, time_stacked: bool) -> Nest:
        """Returns what `get_next` does, and whether there was anything to sample."""
        steps = num_steps or 1
        frames, info = self._sample(sample_batch_size or 1, steps, self._seed.assign_add([0, 1]))
        timed: Nest = (frames, info.ids)
        if num_steps is None:
            timed = tf.nest.map_structure(lambda leaf: leaf[:, 0], timed)
        elif not time_stacked:
            timed = tuple(
                zip(*(tf.nest.map_structure(lambda x, t=t: x[:, t], timed) for t in range(steps)), strict=True)
            )
        result = timed[0], info._replace(ids=timed[1])
        result = result if sample_batch_size else tf.nest.map_structure(lambda leaf: leaf[0], result)
        return result, self.can_sample(steps)

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
        single_deterministic_pass: bool = False,
    ) -> tf.data.Dataset:
        """Returns endless samples or, with `single_deterministic_pass`, the frames in order, as they were added."""
        return super().as_dataset(sample_batch_size, num_steps, num_parallel_calls, None, single_deterministic_pass)

    def _as_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: None,
        num_parallel_calls: int,
    ) -> tf.data.Dataset:
        # Samples take turns at the lock, so parallel calls would only make their order vary.
        return tf.data.Dataset.counter().map(lambda _: self._get_next(sample_batch_size, num_steps, True))

    def _common_times(self) -> tf.Tensor:
        frames = self._frames.cursors.frames
        return tf.range(tf.reduce_max(self._frames.oldest(frames)), tf.reduce_min(frames))

    def _single_deterministic_pass_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: None,
        num_parallel_calls: int,
    ) -> tf.data.Dataset:
        def ids_of(num_envs: tf.Tensor) -> tf.data.Dataset:
            times = tf.data.Dataset.from_tensor_slices(self._common_times())
            if num_steps is not None:
                whole = self._drop_remainder or sample_batch_size is not None
                times = times.window(num_steps, self._window_shift).flat_map(lambda w: w.batch(num_steps, whole))
            return times.map(
                lambda time: time * self._batch_size + (num_envs if num_steps is None else num_envs[..., None])
            )

        def read(ids: tf.Tensor) -> tuple[Nest, BufferInfo]:
            return self._frames.read(ids % self._batch_size, ids // self._batch_size), BufferInfo(ids, ())

        num_envs = tf.data.Dataset.range(self._batch_size)
        num_envs = num_envs if sample_batch_size is None else num_envs.batch(sample_batch_size, self._drop_remainder)
        return num_envs.flat_map(ids_of).map(read, num_parallel_calls)

    def gather_all(self) -> Nest:
        """Returns every frame, `[batch_size, T]`, oldest first."""
        return self._gather_all()

    def _gather_all(self) -> Nest:
        return self._frames.read(self._frames.env_indices()[:, None], self._common_times()[None])

    def _clear(self) -> None:
        self._frames.clear()
