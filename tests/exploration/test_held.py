import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tests import modes
from tfq_policies.core import specs
from tfq_policies.exploration.held import HeldEpsilonGreedy

ROWS = 4_000


def play(mode, masks, rate, need):
    """Returns the actions, from 3 up, and whether they explored, `[steps, ROWS]`."""
    strategy = HeldEpsilonGreedy(3, lambda: need)
    state, choices = specs.zeros(strategy.state_spec(BoundedTensorSpec([], tf.int32, 3, 52)), ROWS), []

    @mode
    def choose(mask, rate, seed, state):
        return strategy.choose(tfq.DiscreteActionValue(tf.zeros([ROWS, 50]), mask=mask, shift=3), rate, seed, state)

    for step, (mask, epsilon) in enumerate(zip(masks, rate, strict=True)):
        *choice, state = choose(tf.constant(mask), tf.constant(epsilon), tf.constant([step, 0]), state)
        choices.append(choice)
    return np.swapaxes(choices, 0, 1)


class HeldTest(modes.TestCase):
    @modes.all_modes
    def test_half_of_the_episodes_hold_for_n_steps_with_chance_one_over_n(self, mode):
        actions, explored = play(mode, np.ones([4, ROWS, 50], bool), [1.0, 0.0, 0.0, 0.0], need=0.0)
        self.assertAllClose(explored.mean(axis=1), [1, 1 / 4, 1 / 6, 0], atol=0.025)
        self.assertAllEqual(actions, np.where(explored, actions[0], 3))

    @modes.all_modes
    def test_a_held_action_is_dropped_when_it_becomes_illegal(self, mode):
        masks = np.random.default_rng(0).random([3, ROWS, 50]) < 0.5
        actions, _ = play(mode, masks, [1.0] * 3, need=1.0)
        self.assertTrue(np.take_along_axis(masks, actions[..., None] - 3, axis=-1).all())
