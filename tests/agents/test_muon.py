"""Muon's steps, against singular value decompositions and Keras's Adam."""

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tests import modes
from tfq_policies.agents.muon import GatedMuon, orthogonalized
from tfq_policies.agents.updates import create_optimizer_variables
from tfq_policies.networks.packed import PackedQNetwork, Place


class MuonTest(modes.TestCase):
    @modes.all_modes
    def test_singular_values_come_near_one_and_their_vectors_stay(self, mode):
        for shape, unit in (((6, 9), 1e-8), ((9, 6), 1e6)):
            left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
            matrix = tf.constant(unit * left * [1, 0.5, 0.2, 0.1, 0.04, 0] @ right, tf.float32)
            found = left.T @ mode(orthogonalized)(matrix).numpy() @ right.T
            self.assertAllClose(found, np.diag(np.diag(found)), atol=1e-3)
            self.assertAllClose(np.diag(found)[:5], np.ones(5), atol=0.4, rtol=0)
            self.assertNear(found[5, 5], 0, 1e-3)
        self.assertAllEqual(mode(orthogonalized)(tf.zeros([3, 3])), np.zeros([3, 3]))

    @modes.all_modes
    def test_a_kernel_takes_muons_steps_and_its_neighbours_take_adams(self, mode):
        start, *gradients = np.random.default_rng(0).normal(size=[3, 12]).astype(np.float32)
        ours, theirs, span = tf.Variable(start), tf.Variable(start), slice(2, 10)
        muon = GatedMuon(lambda: 0.1, 1e-7, lambda: [Place(ours, span, tf.TensorShape([2, 4]))])
        create_optimizer_variables(muon, [ours])
        adam, step, momentum = tf.keras.optimizers.legacy.Adam(0.1, 0.95), mode(muon.apply_if), 0
        for gradient in gradients:
            before, momentum = theirs.numpy(), 0.95 * momentum + gradient
            adam.apply_gradients([(tf.constant(gradient), theirs)])
            direction = orthogonalized(tf.reshape((gradient + 0.95 * momentum)[span], [2, 4]))
            theirs[span].assign(before[span] - 0.1 * 0.4 * 2 * np.ravel(direction))
            theirs.assign_sub(0.01 * before)
            step(tf.constant(True), [(tf.constant(gradient), ours)])
            step(tf.constant(False), [(tf.fill([12], np.nan), ours)])
            self.assertAllClose(ours, theirs, atol=1e-4)

    def test_the_network_names_the_matrices_between_its_hidden_layers(self):
        network = PackedQNetwork(
            tf.TensorSpec([3]), BoundedTensorSpec([], tf.int32, 0, 1), fc_layer_params=[100, 90, 7, 5], dueling=True
        )
        network.create_variables()
        found = {tuple(shape): np.ravel(variable)[span] for variable, span, shape in network.hidden_kernels()}
        self.assertCountEqual(found, [(100, 90), (90, 7), (7, 5)])
        with network._weights():
            for layer in network._encoder.layers[-3:]:
                self.assertAllEqual(found[tuple(layer.kernel.shape)], np.ravel(layer.kernel))
