"""What both buffers promise."""

import collections
import threading

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from scipy import stats
from tf_agents.replay_buffers import tf_uniform_replay_buffer

import tfq_policies as tfq
from tests import modes
from tests.replay.episodes import LAST, SPEC, fill, starts_transition
from tfq_policies.errors import ConfigError, SpecError

both = parameterized.parameters("UniformReplayBuffer", "PrioritizedReplayBuffer")


class WindowTest(modes.TestCase):
    @modes.all_modes
    def test_every_transition_is_equally_likely_and_stays_in_its_episode(self, mode):
        for name, steps, held_back in [("UniformReplayBuffer", 4, 3), ("PrioritizedReplayBuffer", 4, 1)]:
            buffer = getattr(tfq, name)(SPEC, 2, 17, seed=1)
            frames = fill(buffer, 2, 30, mode)
            sample, info = tf.nest.map_structure(np.array, mode(buffer.get_next)(3000, steps))
            num_envs, episodes, times = np.moveaxis(sample.observation, -1, 0)
            starts = {(n, t) for n in range(2) for t in range(13, 30 - held_back) if starts_transition(frames[n], t)}
            counts = collections.Counter(zip(num_envs[:, 0], times[:, 0], strict=True))
            self.assertEqual(set(counts), starts)
            self.assertGreater(stats.chisquare(list(counts.values())).pvalue, 1e-3)
            self.assertAllClose(info.probabilities, np.full(3000, 1 / len(starts)))
            self.assertAllEqual(info.ids, times * 2 + num_envs)
            self.assertAllEqual(episodes, np.tile(episodes[:, :1], steps))
            goes_on = (sample.step_type[:, :-1] != LAST) & (sample.discount[:, :-1] != 0)
            self.assertAllEqual(np.diff(times)[goes_on], np.ones(goes_on.sum()))
            self.assertAllEqual(sample.reward[:, :-1], sample.step_type[:, :-1] != LAST)

    @both
    def test_stacks_repeat_the_first_frame_and_never_reach_overwritten_ones(self, name):
        buffer = getattr(tfq, name)(SPEC, 1, 12, frame_stack=4, seed=0)
        for count in (13, 14, 40):
            buffer.clear()
            (frames,) = fill(buffer, 1, count, lambda add: tf.function(add, autograph=False), seed=count)
            stacks = buffer.get_next(300, 2)[0].observation.numpy().reshape(-1, 3, 4)
            for _, episodes, times in np.unique(stacks, axis=0):
                first = min(frame.observation[2] for frame in frames if frame.observation[1] == episodes[-1])
                self.assertAllEqual(times, np.maximum(times[-1] + np.arange(-3, 1), first))

    @both
    def test_stacked_images_cost_little_more_than_their_bytes(self, name):
        spec = SPEC._replace(observation=tf.TensorSpec([84, 84], tf.uint8))
        buffer = getattr(tfq, name)(spec, 1, 1000, frame_stack=4)
        self.assertLess(sum(variable.numpy().nbytes for variable in buffer.variables), 1.02 * 1000 * 84 * 84)

    def test_an_inactive_env_stores_nothing(self):
        buffer = tfq.UniformReplayBuffer(tf.TensorSpec([], tf.int32), 2, 2)
        for value, active in enumerate([[True, True], [True, True], [False, True]]):
            buffer.add(tf.constant([value, 10 + value]), tf.constant(active))
        self.assertEqual(set(buffer.get_next(200)[0].numpy()), {0, 1, 11, 12})

    @both
    def test_errors_name_their_cause(self, name):
        kind = getattr(tfq, name)
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "empty"):
            kind(SPEC, 1, 8).get_next(1, 2)
        with self.assertRaisesRegex(ConfigError, r"needs 28,2\d\d\.\d GB"):
            kind(tf.TensorSpec([84, 84, 4], tf.uint8), 1, 10**9)
        with self.assertRaisesRegex(SpecError, r"batch of 2.*\(3, 4\)"):
            kind(tf.TensorSpec([4]), 2, 8).add_batch(tf.zeros([3, 4]))


class AgainstStockTest(modes.TestCase):
    def setUp(self):
        super().setUp()
        kinds = {"big": tf.int64, "flag": tf.bool, "real": tf.float64, "small": tf.uint8, "text": tf.string}
        spec = {name: tf.TensorSpec([2], dtype) for name, dtype in kinds.items()}
        self.buffers = [
            kind(spec, 3, 5) for kind in (tfq.UniformReplayBuffer, tf_uniform_replay_buffer.TFUniformReplayBuffer)
        ]
        for time in range(7):
            numbers = np.arange(6).reshape(3, 2) + 10 * time
            values = (numbers - 2**60, numbers % 3 == 0, numbers / 3, numbers.astype(np.uint8), numbers.astype(bytes))
            for buffer in self.buffers:
                buffer.add_batch(dict(zip(kinds, map(tf.constant, values), strict=True)))

    def assert_same(self, read):
        ours, stock = (tf.nest.flatten(read(buffer)) for buffer in self.buffers)
        self.assertNotEmpty(stock)
        for pair in zip(ours, stock, strict=True):
            self.assertAllEqual(*pair)

    def test_contents_come_back_bit_for_bit(self):
        self.assert_same(lambda buffer: (buffer.gather_all(), buffer.num_frames(), buffer.capacity))

    def test_samples_have_the_same_form(self):
        for arguments in [(), (4,), (None, 2), (4, 2), (4, 2, False)]:
            ours, stock = (buffer.get_next(*arguments) for buffer in self.buffers)
            self.assertEqual(*(tf.nest.map_structure(tf.TensorSpec.from_tensor, x) for x in (ours, stock)))
            self.assertAllClose(ours[1].probabilities, stock[1].probabilities)

    def test_datasets(self):
        first, second = (x["small"].numpy() for x, _ in self.buffers[0].as_dataset(50, 2, 3).prefetch(2).take(2))
        self.assertAllEqual(first[:, 1], first[:, 0] + 10)
        self.assertNotAllEqual(first, second)
        passed = self.buffers[0].as_dataset(3, 5, single_deterministic_pass=True)
        self.assertAllEqual([x["big"] for x, _ in passed], [self.buffers[1].gather_all()["big"]])


class DropInTest(modes.TestCase):
    def test_variables_is_a_method_as_in_stock(self):
        buffer = tfq.UniformReplayBuffer(tf.TensorSpec([]), 1)
        self.assertNotEmpty(buffer.variables())
        self.assertLen(buffer.variables(), len(buffer.variables))

    def test_items_of_another_structure_are_refused(self):
        buffer = tfq.UniformReplayBuffer({"a": tf.TensorSpec([]), "b": ()}, 1)
        for items in ({"a": 1.0}, {"a": 1.0, "c": ()}, {"a": 1.0, "b": (2.0,)}, tf.ones([2])):
            with self.assertRaisesRegex(SpecError, "structures"):
                buffer.add_batch(items)

    def test_another_class_s_checkpoint_is_refused(self):
        spec = tf.TensorSpec([])
        for kind in (tf_uniform_replay_buffer.TFUniformReplayBuffer, tfq.PrioritizedReplayBuffer):
            path = tf.train.Checkpoint(replay=kind(spec, 1, 8)).save(self.get_temp_dir() + "/replay")
            with self.assertRaisesRegex(SpecError, f"holds a {kind.__name__}"):
                tf.train.Checkpoint(replay=tfq.UniformReplayBuffer(spec, 1, 8)).restore(path)

    def test_a_dataset_never_sees_a_half_written_frame(self):
        buffer = tfq.UniformReplayBuffer((tf.TensorSpec([], tf.int32), tf.TensorSpec([5000])), 1, 3)

        def add(times):
            for time in times:
                buffer.add_batch((time, np.full(5000, time, np.float32)))

        add(range(2))
        samples, writer = iter(buffer.as_dataset(4, 2).prefetch(2)), threading.Thread(target=add, args=[range(2, 2000)])
        next(samples), writer.start()
        while writer.is_alive():
            times, rows = (leaf.numpy() for leaf in next(samples)[0])
            self.assertTrue((rows == times[..., None]).all() and (np.diff(times) == 1).all())
