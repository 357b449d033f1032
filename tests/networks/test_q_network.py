from unittest import mock

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.networks import q_network as stock
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tests import modes
from tfq_policies.environments import spaces
from tfq_policies.errors import SpecError
from tfq_policies.networks.packed import PackedQNetwork

ACTIONS = BoundedTensorSpec([], tf.int32, 0, 2)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def built(network):
    network.create_variables()
    return network


class QNetworkTest(modes.TestCase):
    @modes.all_modes
    def test_with_stocks_weights_it_gives_stocks_values(self, mode):
        arguments = (tf.TensorSpec([6, 6, 2]), ACTIONS, None, None, [(4, 3, 1)], [7])
        theirs, ours = built(stock.QNetwork(*arguments)), built(tfq.QNetwork(*arguments))
        ours.set_weights(theirs.get_weights())
        for observations in (noise(5, 6, 6, 2), noise(5, 3, 6, 6, 2)):
            self.assertAllClose(mode(lambda x: ours(x)[0])(observations), theirs(observations)[0], atol=1e-5)

    @modes.all_modes
    def test_dueling_centres_on_the_legal_actions(self, mode):
        network = built(tfq.QNetwork(tf.TensorSpec([3]), ACTIONS, fc_layer_params=None, dueling=True))
        network.set_weights([np.eye(3), np.zeros(3), np.zeros([3, 1]), np.array([10.0])])
        q_values = mode(lambda x, mask: network(x, action_mask=mask)[0])(
            tf.constant([[1.0, 2.0, 300.0]]), tf.constant([[True, True, False]])
        )
        self.assertAllClose(q_values[:, :2], [[9.5, 10.5]])

    @parameterized.parameters(
        (gymnasium.spaces.Discrete(3, start=-1), [-1, 1], [[1, 0, 0], [0, 0, 1]]),
        (gymnasium.spaces.MultiDiscrete([1, 2]), [[0, 1]], [[1, 0, 1]]),
        (gymnasium.spaces.Box(0, 255, [1, 3], np.uint8), [[[0, 51, 255]]], [[0, 0.2, 1]]),
    )
    def test_categories_are_one_hot_and_pixels_are_scaled(self, space, observations, features):
        spec = spaces.observation_spec(space)
        network = built(tfq.QNetwork(spec, ACTIONS, fc_layer_params=None))
        network.set_weights([np.eye(3), np.zeros(3)])
        self.assertAllClose(network(tf.constant(observations, spec.dtype))[0], features)

    def test_layer_norm_ignores_the_scale_of_a_layer(self):
        network = built(tfq.QNetwork(tf.TensorSpec([4]), ACTIONS, fc_layer_params=[8], layer_norm=True))
        self.assertAllClose(network(noise(5, 4))[0], network(100 * noise(5, 4))[0], atol=1e-4)

    @modes.all_modes
    def test_an_lstm_unrolls_as_it_steps_and_forgets_at_a_first_step(self, mode):
        network = built(tfq.QNetwork(tf.TensorSpec([2]), ACTIONS, fc_layer_params=[4], lstm_size=4))
        observations, step_types = np.tile(noise(1, 2, 2), [1, 2, 1]), np.array([[0, 1, 0, 1]], np.int32)
        unrolled = mode(lambda x, kinds: network(x, kinds)[0])(observations, step_types)
        state = ()
        for time in range(4):
            values, state = network(observations[:, time], step_types[:, time], state)
            self.assertAllClose(values, unrolled[:, time], atol=1e-5)
        self.assertAllClose(unrolled[:, :2], unrolled[:, 2:])
        self.assertNotAllClose(network(observations[:, 1], step_types[:, 1])[0], unrolled[:, 1])

    def test_convolutions_on_a_vector_are_refused(self):
        with self.assertRaisesRegex(SpecError, "rank 2 or more"):
            tfq.QNetwork(tf.TensorSpec([4]), ACTIONS, conv_layer_params=[(4, 3, 1)])

    @modes.all_modes
    def test_packing_changes_neither_values_nor_gradients(self, mode):
        # A packed network's last layer starts at zero, which would hide every other weight.
        self.enterContext(mock.patch.object(PackedQNetwork, "_zero_last_layer"))
        results = []
        for kind in (tfq.QNetwork, PackedQNetwork):
            tf.keras.utils.set_random_seed(0)
            network = built(kind(tf.TensorSpec([4]), ACTIONS, fc_layer_params=[100, 100], dueling=True))

            def differentiate(observations, network=network):
                with tf.GradientTape() as tape:
                    values = network(observations)[0]
                gradients = tape.gradient(values, network.trainable_weights)
                return values, tf.sort(tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0))

            results.append(mode(differentiate)(noise(5, 4)))
        self.assertAllClose(*results, atol=1e-5)
        self.assertLen(network.variables, 2)
