import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies.exploration import novelty


class NoveltyTest(modes.TestCase):
    @modes.all_modes
    def test_the_bonus_falls_with_the_root_of_the_count(self, mode):
        spec = {"room": tf.TensorSpec([], tf.int64), "place": tf.TensorSpec([2])}
        observation = {
            "room": tf.constant([[7, 7, 7], [7, 8, 7]], tf.int64),
            "place": tf.constant([[[0, 1], [0, 1], [0, 1]], [[0, 1], [0, 1], [3, 1]]], tf.float32),
        }
        bonus = mode(lambda seed: novelty.bonus(observation, spec, seed))(tf.constant([1, 2]))
        self.assertAllClose(bonus, np.array([[4, 4, 4], [4, 1, 1]]) ** -0.5)
