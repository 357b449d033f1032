import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tests import modes
from tests.agents.fixtures import FIRST, LAST, MID
from tfq_policies.core.returns import transitions
from tfq_policies.replay import sequences
from tfq_policies.replay.frames import Frames


class SequencesTest(modes.TestCase):
    @modes.all_modes
    def test_each_real_transition_is_as_likely_at_each_place(self, mode):
        # The first two are overwritten. Frame 5 is cut off by a reset, and what 8 leads to is not stored yet.
        types = [FIRST, MID, MID, LAST, FIRST, MID, FIRST, MID, MID]
        count, number = tf.TensorSpec([], tf.int32), tf.TensorSpec([])
        frames = Frames(Trajectory(count, count, (), (), count, number, number), 1, 7, 1)
        for time, (now, after) in enumerate(zip(types, [*types[1:], MID], strict=True)):
            row = Trajectory(*tf.constant([[now], [time]]), (), (), tf.constant([after]), tf.zeros(1), tf.ones(1))
            frames.add(row, tf.constant([True]))
        runs = mode(lambda seed: sequences.sample(frames, 9_000, 3, seed))(tf.constant([0, 1], tf.int64))
        valid, times = transitions(runs).numpy(), runs.observation.numpy()
        self.assertAllEqual(times[:, 1:][valid], times[:, :-1][valid] + 1)
        for place in range(3):
            counts = np.bincount(times[valid[:, place], place], minlength=9)
            self.assertAllClose(counts, 1_000 * np.isin(range(9), [2, 4, 6, 7]), rtol=0.1)

        # At a recency of 2, half of the runs start in the newest quarter of the 7 + 1 places.
        runs = mode(lambda seed: sequences.sample(frames, 9_000, 2, seed, 2.0))(tf.constant([0, 1], tf.int64))
        self.assertNear(np.mean(runs.observation[:, 0] >= 7), 0.5, 0.02)
