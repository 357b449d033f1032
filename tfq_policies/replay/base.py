"""What the replay buffers share: TF-Agents' interface, over frames that XLA can store and read."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer
from tf_agents.replay_buffers.table import Table
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo
from tf_agents.specs import tensor_spec

from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.replay import datasets
from tfq_policies.replay.frames import Added, Frames
from tfq_policies.system import memory
from tfq_policies.xla import compilation, table
from tfq_policies.xla.atomic_calls import AtomicCalls, as_tensor
from tfq_policies.xla.packing import flattener

_MOST_FRAMES = 2**30
_BOOKKEEPING_BYTES = 20
# A checkpoint key that only one class of replay has.
_CLASS_BY_KEY = {
    "_data_table": "TFUniformReplayBuffer",
    "_starts": "UniformReplayBuffer",
    "_tree": "PrioritizedReplayBuffer",
}


class Draw(NamedTuple):
    """Where each of `[B]` samples begins, how likely it was, and its importance weight if beta were 1."""

    env_index: tf.Tensor
    time: tf.Tensor
    probabilities: tf.Tensor
    weights: tf.Tensor


class _Variables(tuple[tf.Variable, ...]):
    """`variables` is a method of stock's replay, and a property of any other module."""

    def __call__(self) -> list[tf.Variable]:
        return list(self)


class FrameBuffer(replay_buffer.ReplayBuffer):
    """A ring of `max_length` frames for each of `batch_size` environments.

    Each observation is stored once, in its own dtype. A sampled window of a `Trajectory` begins with a real
    transition and never leaves its episode: past the end it repeats the last frame, as `LAST` with no reward.
    An id is `time * batch_size + environment`.

    Args:
        frame_stack: Serves each observation with those before it on a new last axis, as `Preprocessing` does.
        seed: Makes the samples repeatable. By default it comes from TensorFlow's global seed.

    The other arguments are those of stock's `TFUniformReplayBuffer`, but there can be no other `table_fn`.
    """

    def __init__(
        self,
        data_spec: Nest,
        batch_size: int = 1,
        max_length: int = 1000,
        scope: str = "TFUniformReplayBuffer",
        device: str = "cpu:*",
        table_fn: Any = Table,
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
        if table_fn not in (Table, None):
            raise ConfigError("This replay has its own storage. For another table_fn, use TFUniformReplayBuffer.")
        if min(batch_size, frame_stack) < 1 or max_length < frame_stack + (frame_stack > 1):
            raise ConfigError(
                f"batch_size {batch_size}, max_length {max_length} and frame_stack {frame_stack} must each be 1 or "
                "more, and max_length must hold a whole transition."
            )
        size = capacity * (table.row_bytes(data_spec) + _BOOKKEEPING_BYTES)
        memory.require(size, f"A replay of {capacity:,} frames", "Lower its capacity.")
        if capacity > _MOST_FRAMES:
            raise ConfigError(f"A replay holds at most {_MOST_FRAMES:,} frames, but {capacity:,} were asked for.")
        with tf.init_scope():
            super().__init__(data_spec, tf.constant(capacity, tf.int64), stateful_dataset)
        self.scope, self.device, self.table_fn = scope, device, table_fn
        self._batch_size, self._max_length = batch_size, max_length
        self._drop_remainder, self._window_shift = dataset_drop_remainder, dataset_window_shift
        with tf.device(device), tf.init_scope():
            self._frames = Frames(data_spec, batch_size, max_length, frame_stack)
            self._seed = tf.Variable(randomness.as_seed(None) if seed is None else [seed, 0], False, dtype=tf.int64)
        self._dtypes = tuple(leaf.dtype for leaf in tf.nest.flatten(data_spec))
        self._leaves_of = flattener(data_spec)
        self._atomically = AtomicCalls(device, suits_xla=tf.string not in self._dtypes)
        if frame_stack > 1 and not self._frames.has_episodes:
            raise SpecError("frame_stack needs a data_spec that is a Trajectory.")

    @property
    def frames(self) -> Frames:
        """The stored frames, to read by environment and time."""
        return self._frames

    @property
    def variables(self) -> _Variables:
        """The buffer's variables. As in stock, this may be called."""
        return _Variables(super().variables)

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        found = super()._lookup_dependency(name, cached_dependencies)
        # Only restoring passes the dependencies. It would leave the buffer empty, and say nothing.
        if cached_dependencies is not None and found is None and name in _CLASS_BY_KEY:
            raise SpecError(
                f"The checkpoint holds a {_CLASS_BY_KEY[name]}, which a {type(self).__name__} cannot restore. Restore "
                "it into one of its own class, and pass each step of its gather_all() to this one's add_batch()."
            )
        return found

    def add(self, items: Nest, active: tf.Tensor) -> None:
        """Stores one frame for each environment that is `active`, without checks, for use in a larger graph."""
        self._note(self._frames.add(items, active), active)

    def sample(self, count: int, num_steps: int, seed: tf.Tensor) -> tuple[Nest, Any]:
        """Returns windows `[count, num_steps]` and their info, without checks, for use in a larger graph."""
        frames, info = self._sample(count, num_steps, seed)
        return frames, self._annealed(info, *self._annealing())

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

    def _annealing(self) -> Sequence[tf.Tensor]:
        """Reads what may be a Python schedule, and so stays out of the buffer's compiled functions."""
        return ()

    def _annealed(self, info: Any, *annealing: tf.Tensor) -> Any:
        return info

    def _get_last_id(self) -> tf.Tensor:
        return tf.reduce_max(self._frames.cursors.frames) - 1

    def _num_frames(self) -> tf.Tensor:
        return tf.reduce_sum(tf.minimum(self._frames.cursors.frames, self._max_length))

    def _add_batch(self, items: Nest) -> None:
        self._atomically(self._add_leaves, (), list(map(as_tensor, self._leaves_of(items), self._dtypes, strict=True)))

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

    def _get_next(
        self, sample_batch_size: int | None = None, num_steps: int | None = None, time_stacked: bool = True
    ) -> tuple[Nest, Any]:
        options = (_as_size(sample_batch_size), _as_size(num_steps), time_stacked)
        sample, is_real = self._atomically(self._next_sample, options, self._annealing())
        if not (is_real.numpy() if tf.executing_eagerly() else compilation.in_xla()):
            cause = f"{type(self).__name__} is empty, or holds no window of {num_steps or 1} frames. Add items first."
            tf.raw_ops.Assert(condition=is_real, data=[cause])  # `tf.debugging.Assert` adds a slow conditional.
        return sample

    def _next_sample(
        self, sample_batch_size: int | None, num_steps: int | None, time_stacked: bool, *annealing: tf.Tensor
    ) -> Nest:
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
        result = timed[0], self._annealed(info, *annealing)._replace(ids=timed[1])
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
        # Samples take turns, so parallel calls would only make their order vary.
        return tf.data.Dataset.counter().map(lambda _: self.get_next(sample_batch_size, num_steps, True))

    def _single_deterministic_pass_dataset(
        self,
        sample_batch_size: int | None,
        num_steps: int | None,
        sequence_preprocess_fn: None,
        num_parallel_calls: int,
    ) -> tf.data.Dataset:
        options = (self._drop_remainder, self._window_shift, num_parallel_calls)
        return datasets.in_order(self._frames, sample_batch_size, num_steps, *options)

    def gather_all(self) -> Nest:
        """Returns every frame, `[batch_size, T]`, oldest first."""
        return self._gather_all()

    def _gather_all(self) -> Nest:
        return self._frames.read(self._frames.env_indices()[:, None], self._frames.common_times()[None])

    def _clear(self, clear_all_variables: bool = False) -> None:
        self._frames.clear(clear_all_variables)


def _as_size(size: Any) -> int | None:
    if tf.is_symbolic_tensor(size) and (size := tf.get_static_value(size)) is None:
        raise SpecError("The size of a sample must be known when it is traced. Pass a Python number.")
    return None if size is None else int(size)
