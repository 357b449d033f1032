"""The rules of the beacon task, and that it is learnt."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from tests import modes
from tfq_policies.environments.tensor.beacon import MOVE, SELECT, Beacon, BeaconAlternatives

SEED = tf.constant([1, 2], tf.int64)


class BeaconTest(modes.TestCase):
    @parameterized.parameters(Beacon, BeaconAlternatives)
    def test_the_scripted_player_earns_the_most(self, kind):
        task = kind(height=14, width=20)
        env = task.as_tf_environment(batch_size=50, seed=0)
        play = tf.function(lambda step: env.step(task.scripted_action(step.observation)), autograph=False)
        step, returns = env.reset(), 0
        for _ in range(task.max_episode_steps):
            step = play(step)
            returns += step.reward
        self.assertAllEqual(returns, np.full(50, 16))
        self.assertTrue(np.all(step.is_last()))

    def test_a_move_needs_a_click_on_the_unit(self):
        task = Beacon()
        start = task.reset(20, SEED)

        def after(state, function, point):
            state, reward, _ = task.step(state, {"function": tf.fill([20], function), "screen": point}, SEED)
            return state, set(reward.numpy()), set(task.observe(state)["action_mask"][:, MOVE].numpy())

        self.assertEqual(after(start, MOVE, start.beacon)[1:], ({0}, {False}))
        self.assertEqual(after(start, SELECT, start.beacon)[1:], ({0}, {False}))
        selected, *outcome = after(start, SELECT, start.unit)
        self.assertEqual(outcome, [{0}, {True}])
        self.assertEqual(after(selected, MOVE, start.unit)[1:], ({0}, {True}))
        self.assertEqual(after(selected, MOVE, start.beacon)[1:], ({1}, {False}))
