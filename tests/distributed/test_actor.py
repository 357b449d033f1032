"""An actor and its rows, without a server."""

import numpy as np
import tensorflow as tf

from tests import modes
from tests.environments.fakes import Counter, mask_at
from tfq_policies import Config
from tfq_policies.distributed import rows
from tfq_policies.distributed.actor import Actor, actor_config, epsilon_of
from tfq_policies.environments.lanes import LAST, open_lanes


class ActorTest(modes.TestCase):
    @modes.all_modes
    def test_rows_keep_every_bit(self, mode):
        rng = np.random.default_rng(0)
        windows = {
            "pixels": rng.integers(256, size=(3, 2, 4, 5)).astype(np.uint8),
            "mask": rng.integers(2, size=(3, 2, 7)).astype(bool),
            "action": (rng.integers(-(2**62), 2**62, size=(3, 2)), rng.normal(size=(3, 2, 1)).astype(np.float16)),
            "reward": rng.normal(size=(3, 2)).astype(np.float32),
        }
        spec = tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[2:], leaf.dtype), windows)
        packed = mode(rows.pack)(tf.nest.map_structure(tf.constant, windows))
        self.assertEqual(packed.shape, (3, 2 * (20 + 7 + 8 + 2 + 4)))
        tf.nest.map_structure(self.assertAllEqual, mode(lambda bytes: rows.unpack(bytes, spec, 2))(packed), windows)

    def test_epsilons_are_those_of_ape_x(self):
        self.assertAllClose([epsilon_of(index, 8) for index in range(8)], 0.4 ** np.arange(1, 9))
        self.assertEqual(epsilon_of(0, 1), 0.4)

    def test_no_two_starts_share_a_seed_and_only_the_first_warm_up(self):
        configs = [actor_config(Config(), index, 2, 0.1, steps) for index in (0, 1) for steps in (0, 5_000)]
        self.assertLen({config.seed for config in [*configs, Config()]}, 5)
        self.assertEqual([config.learning_starts for config in configs], [500, 0, 500, 0])

    def test_every_transition_is_sent_once_with_its_error(self):
        config = Config(xla=False, hidden=(), dueling=False, n_step=2, gamma=0.5, priority_epsilon=0.25)
        lanes = open_lanes(lambda: Counter(3, mask_in="info"), 2, 0)
        actor = Actor(actor_config(config, 0, 1, 1.0, 0), lanes)
        actor.load([np.zeros(weight.shape, weight.dtype.as_numpy_dtype) for weight in actor._weights])
        # Enough to go round the actor's own replay.
        packed, priorities, totals = map(np.concatenate, zip(*(actor.play() for _ in range(6)), strict=True))
        window = rows.unpack(tf.constant(packed), actor._player.replay.data_spec, 3)
        window = tf.nest.map_structure(np.asarray, window)

        episode, step = window.observation["observation"][:, 0].astype(int).T
        # Each lane has played 64 episodes. Its last two transitions wait for later frames.
        self.assertAllEqual(np.bincount(3 * episode + step), np.full(actor.steps // 2 - 2, 2))
        for row, at in enumerate(step):
            self.assertAllEqual(window.observation["observation"][row, :, 1], np.minimum(at + np.arange(3), 3))
            self.assertAllEqual(window.observation["action_mask"][row, 0], mask_at(at))
            self.assertTrue(mask_at(at)[window.action[row, 0] + 1])
        # The reward is the action, and every Q-value is 0.
        second = np.where(window.step_type[:, 1] == LAST, 0, window.action[:, 1])
        self.assertAllClose(priorities, np.abs(window.action[:, 0] + 0.5 * second) + 0.25)
        self.assertAllEqual(totals.reshape(-1, 3).sum(axis=0)[[0, 2]], [128, 384])
