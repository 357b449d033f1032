"""Keeps a collector's frames for a while, where they cannot go straight into the replay."""

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfq_policies.core.specs import Nest
from tfq_policies.xla.table import Table


class Recorder(tf.Module):
    """An observer with room for `longest` frames of each environment.

    Attributes:
        length: How many it holds. Set it to 0 to start again.
    """

    def __init__(self, frame_spec: Nest, longest: int, num_envs: int) -> None:
        super().__init__(name="recorder")
        self._places = np.arange(longest * num_envs, dtype=np.int32).reshape(longest, num_envs)
        self._rows = Table((frame_spec, tf.TensorSpec([], tf.int32)), self._places.size)
        self.length = tf.Variable(0, False)

    def __call__(self, frame: Trajectory, is_real: tf.Tensor) -> None:
        self._rows.write((frame, tf.cast(is_real, tf.int32)), tf.gather(self._places, self.length))
        self.length.assign_add(1)

    def read(self, time: tf.Tensor | None = None) -> tuple[Trajectory, tf.Tensor]:
        """Returns the frames `[num_envs]` of one `time`, or all `[longest, num_envs]`, and which are real."""
        frames, is_real = self._rows.read(tf.constant(self._places) if time is None else tf.gather(self._places, time))
        return frames, is_real > 0
