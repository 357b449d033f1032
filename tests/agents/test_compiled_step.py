"""The compiled step equals stock's eager one, or gives way to it."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.agents.dqn import dqn_agent
from tf_agents.networks import sequential
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart

import tfq_policies as tfq
from tests import modes
from tests.agents.fixtures import window
from tests.agents.stock_programs import ACTION, KERNEL, OBSERVATION, Wrapped, agent, dense, reports, step

layers, optimizers = tf.keras.layers, tf.keras.optimizers
INDEX = BoundedTensorSpec((), tf.int32, 0, 2)


def embedding():
    table = tf.constant_initializer(np.arange(6).reshape(3, 2))
    return sequential.Sequential([layers.Embedding(3, 2, embeddings_initializer=table)])


def indices(first, second):
    return step()._replace(observation=tf.constant([[first, second]]))


def falling_rate(kind):
    rate = [0.2]
    made = agent(kind, optimizer=optimizers.legacy.SGD(lambda: rate[0]))
    for rate[0] in (0.2, 0.0, 0.1, 0.3, 0.05):
        made.train(step())
    return made


def frozen_later(kind):
    made = agent(kind, sequential.Sequential([dense(), dense()]), target_update_period=100)
    made.train(step())
    made._q_network.layers[1].trainable = False
    made.train(step())
    return made


def averaged_weights(kind):
    made = agent(kind, optimizer=optimizers.AdamW(0.1, 0.5, use_ema=True, ema_overwrite_frequency=2))
    made._q_network.set_weights([KERNEL * 2])
    made._optimizer.exclude_from_weight_decay(made._q_network.trainable_weights)
    made.train(step()), made.train(step())
    return made


def nadam(kind):
    made = agent(kind, sequential.Sequential([dense(), dense()]), optimizers.Nadam(0.1))
    for _ in range(3):
        made.train(step())
    return made


def sparse_momentum(kind):
    made = agent(kind, embedding(), optimizers.legacy.SGD(0.1, momentum=0.9), INDEX)
    made.train(indices(0, 2)), made.train(indices(1, 2))
    return made


def assigned_gamma(kind):
    made = agent(kind, td_errors_loss_fn=tf.math.squared_difference)
    made.train(step())
    made._gamma = 0.5
    made.train(step())
    return made


def python_noise(kind):
    made = agent(kind, td_errors_loss_fn=lambda target, value: np.random.uniform() * (target - value) ** 2)
    made.train(window([[0, 0], [0, 0]], [0]))
    np.random.seed(0)
    made.train(step()), made.train(step())
    return made


def branching(q):
    return q * 2 if tf.reduce_sum(q) > 5 else q


def through(function):
    def program(kind):
        made = agent(kind, Wrapped(function))
        made.train(step())
        made.policy.action(restart(tf.ones([1, 2]), 1))
        return made

    return program


def resized(layer):
    return through(lambda q: layer(q[:, None, :, None])[:, 0, -2:, 0])


class SameAsStockTest(modes.TestCase):
    @parameterized.named_parameters(
        ("falling_rate", falling_rate, "keeps changing"),
        ("frozen_later", frozen_later, None),
        ("averaged_weights", averaged_weights, None),
        ("nadam", nadam, "changes Python values"),
        ("sparse_momentum", sparse_momentum, "ResourceGather"),
        ("assigned_gamma", assigned_gamma, None),
        ("python_noise", python_noise, "random numbers"),
        ("python_branch", through(branching), "cannot be traced"),
        ("bicubic", resized(lambda images: tf.image.resize(images, [1, 3], "bicubic")), "ScaleAndTranslate|Resize"),
        ("upsampling", resized(layers.UpSampling2D()), "Resize"),
    )
    def test_the_weights_end_the_same(self, program, cause):
        with reports() as said:
            ours = program(tfq.DqnAgent)
        self.assertAllClose(ours._q_network.get_weights(), program(dqn_agent.DqnAgent)._q_network.get_weights(), 1e-5)
        self.assertRegex(" ".join(said), cause or "^$")

    def test_sparse_observations_train(self):
        column = tf.feature_column.embedding_column(tf.feature_column.categorical_column_with_hash_bucket("word", 3), 2)
        spec = {"word": tf.SparseTensorSpec([1], tf.string)}
        net = tfq.QNetwork(spec, ACTION, None, tf.compat.v2.keras.layers.DenseFeatures([column]), fc_layer_params=None)
        made = agent(tfq.DqnAgent, net, None, spec, jit_compile=False)
        net.set_weights([np.ones([3, 2]), np.zeros([2, 2]), np.float32([1, 4])]), made.initialize()
        experience = step()._replace(observation={"word": tf.sparse.from_dense([[["a"], ["b"]]])})
        self.assertAllClose(made.train(experience).loss, 3.5)

    def test_an_index_or_an_action_out_of_range_raises(self):
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, r"not in \[0, 3\)"):
            agent(tfq.DqnAgent, embedding(), None, INDEX).train(indices(9, 0))
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "outside its spec"):
            agent(tfq.DqnAgent).train(window([[1, 0], [0, 1]], [1], actions=[2]))

    def test_noise_in_a_network_follows_the_global_seed(self):
        made = agent(tfq.DqnAgent, Wrapped(lambda q: q + tf.random.normal(tf.shape(q))), optimizers.legacy.SGD(0.0))

        def losses(seed):
            tf.random.set_seed(seed)
            return [float(made.train(step()).loss) for _ in range(2)]

        other, first, second = losses(None), losses(1), losses(1)
        self.assertEqual(first, second)
        self.assertLen({*first, *other}, 4)


class TargetTest(modes.TestCase):
    def test_a_frozen_layer_keeps_its_place_in_the_target(self):
        made = agent(tfq.DqnAgent, sequential.Sequential([dense(), dense()]), jit_compile=False)
        made._q_network.layers[0].trainable = False
        made.train(step())
        self.assertAllClose(*(net(tf.eye(2))[0] for net in (made._q_network, made._target_q_network)))

    def test_what_a_layer_has_adapted_to_reaches_the_network_and_its_target(self):
        adapted, data = layers.Normalization(), np.float32([[8, 8], [12, 12]])
        adapted.adapt(data)
        options = {"fc_layer_params": None, "preprocessing_layers": adapted}
        given = agent(tfq.DqnAgent, tfq.QNetwork(OBSERVATION, ACTION, **options), jit_compile=False)
        inside = agent(tfq.DqnAgent, sequential.Sequential([layers.Normalization(), dense()]), jit_compile=False)
        inside._q_network.layers[0].adapt(data)
        inside.initialize()
        for made, at_the_mean in ((given, [[-0.2, -0.2]]), (inside, [[0, 0]])):
            for net in (made._q_network, made._target_q_network):
                self.assertAllClose(net(tf.constant([[10.0, 10.0]]))[0], at_the_mean)


class InCallersFunctionTest(modes.TestCase):
    def test_autograph_rewrites_the_users_code_as_in_stock(self):
        def loss(target, value):
            return (target - value) ** 2 if tf.reduce_sum(target) > 3 else value

        made = agent(tfq.DqnAgent, Wrapped(branching), td_errors_loss_fn=loss)
        replay = tfq.UniformReplayBuffer(made.collect_data_spec, 1)

        @tf.function
        def program():
            for time in range(2):
                replay.add_batch(tf.nest.map_structure(lambda leaf, time=time: leaf[:, time], step()))
            return made.train(replay.get_next(1, 2)[0]).loss

        self.assertAllClose(program(), (1 + 8 - 1) ** 2)
