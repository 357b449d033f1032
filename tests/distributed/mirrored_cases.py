"""The agent under `MirroredStrategy`. Logical devices must be made first, so test_apart.py runs this apart."""

import tempfile

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.train import learner
from tf_agents.trajectories import restart

from tests.agents.fixtures import random_windows
from tests.distributed.fixtures import make_agent, weighted_batch
from tests.modes import TestCase

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
STRATEGY = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def state(agent, replica=0):
    variables = [*agent._q_network.variables, *agent._target_q_network.variables, agent.update_count]
    copies = [STRATEGY.experimental_local_results(variable) for variable in [*variables, agent.train_step_counter]]
    return [copy[replica % len(copy)].numpy() for copy in copies]


def split(batch, at):
    parts = [tf.nest.map_structure(lambda leaf, rows=rows: leaf[rows], batch) for rows in (slice(at), slice(at, None))]
    return STRATEGY.experimental_distribute_values_from_function(lambda where: parts[where.replica_id_in_sync_group])


class MirroredTest(TestCase):
    @parameterized.named_parameters(
        ("eager", lambda function: function, 4, {}),
        ("uneven_unclipped", tf.function, 3, {"max_gradient_norm": None}),
        ("xla_keras", tf.function, 4, {"jit_compile": True, "optimizer": lambda: tf.keras.optimizers.SGD(0.5, 0.5)}),
        ("version_1", tf.function, 4, {"optimizer": lambda: tf.compat.v1.train.AdamOptimizer(0.1, epsilon=0.1)}),
    )
    def test_replicas_take_the_step_of_the_joined_batch(self, mode, at, options):
        options = {"max_gradient_norm": 0.1, **options}
        alone = make_agent(**{**options, "jit_compile": False})
        with STRATEGY.scope():
            together = make_agent(**options)
        train = mode(lambda batch: STRATEGY.run(together.train, batch).loss)
        for seed in range(3):
            loss, expected = train(split(weighted_batch(seed), at)), alone.train(*weighted_batch(seed)).loss
            if at == 4:
                self.assertAllClose(STRATEGY.reduce("SUM", loss, None), expected, atol=1e-5)
        self.assertAllClose(state(together), state(alone), atol=1e-5)
        self.assertAllClose(state(together, 1), state(together), atol=0, rtol=0)

    def test_a_nan_on_one_replica_changes_nothing_on_either(self):
        counter = tf.Variable(0, dtype=tf.int64)  # Outside the scope, as the global step often is.
        with STRATEGY.scope():
            agent = make_agent(train_step_counter=counter)
        alone, (window, weights) = make_agent(), weighted_batch(0)
        before = state(agent)
        poisoned = window._replace(reward=tf.tensor_scatter_nd_update(window.reward, [[7, 0]], [np.nan]))
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "weights are unchanged"):
            STRATEGY.run(agent.train, split((poisoned, weights), 4))
        for replica in range(2):
            self.assertAllClose(state(agent, replica), before, atol=0, rtol=0)
        STRATEGY.run(agent.train, split((window, weights), 4))
        alone.train(window, weights)
        self.assertAllClose(state(agent, 1), state(alone), atol=1e-5)

    def test_trains_inside_the_learner_of_tf_agents(self):
        alone, window = make_agent(max_gradient_norm=0.1), random_windows(0, 8, 2)
        with STRATEGY.scope():
            agent = make_agent(max_gradient_norm=0.1, jit_compile=None)

        def halves():
            return tf.data.Dataset.from_tensor_slices((window, tf.zeros(8))).batch(4).repeat()

        with tempfile.TemporaryDirectory() as folder:
            info = learner.Learner(folder, agent.train_step_counter, agent, halves, strategy=STRATEGY).run(3)
        losses = [alone.train(window).loss for _ in range(3)]
        self.assertAllClose(info.loss, losses[-1], atol=1e-5)
        self.assertAllClose(state(agent, 1), state(alone), atol=1e-5)

    def test_each_replica_explores_with_its_own_stream(self):
        with STRATEGY.scope():
            policy = make_agent(epsilon_greedy=1.0).collect_policy

        def act():
            tf.random.set_seed(0)  # As if each replica were a worker that has just started.
            return policy.action(restart(tf.zeros([200, 3]), 200)).action

        first, second = STRATEGY.experimental_local_results(STRATEGY.run(act))
        self.assertBetween(np.mean(first == second), 0.1, 0.4)
