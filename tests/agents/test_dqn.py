import math

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.agents.dqn import dqn_agent
from tf_agents.networks import q_network, q_rnn_network
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec
from tf_agents.utils import common

import tfq_policies as tfq
from tests import modes
from tests.agents.fixtures import FIRST, LAST, echo_agent, random_windows, window
from tfq_policies.agents.updates import GatedAdam

OBSERVATION = tf.TensorSpec([3])
STEP = time_step_spec(OBSERVATION)
ACTION = BoundedTensorSpec((), tf.int32, 0, 3)


def make(kind, network, optimizer=None, **options):
    optimizer = optimizer or tf.keras.optimizers.legacy.Adam(0.01)
    return kind(STEP, ACTION, network, optimizer, train_step_counter=tf.Variable(0, dtype=tf.int64), **options)


def weights(agent):
    return [variable.numpy() for variable in (*agent._q_network.variables, *agent._target_q_network.variables)]


class AgainstStockTest(modes.TestCase):
    @parameterized.named_parameters(
        ("plain", "DqnAgent", tf.keras.optimizers.Adam, {}),
        (
            "double_n_step_clipped_soft",
            "DdqnAgent",
            tf.compat.v1.train.AdamOptimizer,
            {"n_step_update": 3, "gamma": 0.9, "gradient_clipping": 0.1, "target_update_tau": 0.3},
        ),
        (
            "squared_periodic_scaled",
            "DqnAgent",
            tf.keras.optimizers.legacy.RMSprop,
            {
                "td_errors_loss_fn": common.element_wise_squared_loss,
                "target_update_period": 2,
                "reward_scale_factor": 3,
            },
        ),
    )
    def test_losses_and_updates_are_equal(self, name, optimizer, options):
        stock = make(getattr(dqn_agent, name), q_network.QNetwork(OBSERVATION, ACTION), optimizer(0.01), **options)
        ours = make(getattr(tfq, name), tfq.QNetwork(OBSERVATION, ACTION), optimizer(0.01), **options)
        ours._q_network.set_weights(stock._q_network.get_weights())
        stock.initialize(), ours.initialize()
        for seed in range(3):
            experience = random_windows(seed, 12, ours.train_sequence_length)
            importance = tf.linspace(0.0, 2.0, 12)
            self.assertAllClose(ours.train(experience, importance), stock.train(experience, importance), 1e-4, 1e-4)
        self.assertAllClose(weights(ours), weights(stock), atol=1e-4)
        self.assertEqual(int(ours.train_step_counter), 3)

    def test_our_dueling_network_trains_in_a_stock_agent(self):
        agent = make(dqn_agent.DdqnAgent, tfq.QNetwork(OBSERVATION, ACTION, dueling=True), gamma=0.0)
        train, experience = common.function(agent.train), random_windows(0, 8, 2)
        losses = [float(train(experience).loss) for _ in range(60)]
        self.assertLess(losses[-1], losses[0] / 10)


class UpdateTest(modes.TestCase):
    @modes.all_modes
    def test_an_update_that_is_not_finite_changes_nothing(self, mode):
        for optimizer in (tf.keras.optimizers.legacy.Adam(), GatedAdam(lambda: 0.1, 1e-7)):
            self.check_that_nothing_changes(
                echo_agent(optimizer=optimizer, jit_compile=None, target_update_tau=0.5), mode
            )

    def check_that_nothing_changes(self, agent, mode):
        agent.train(window([[0, 0], [5, 5]], [1]))
        state = [*agent.variables, *agent._optimizer.variables()]
        before = [variable.numpy() for variable in state]
        train, bad = mode(agent.train), window([[0, 0], [5, 5]], [math.nan])
        if getattr(train, "_jit_compile", False):
            self.assertTrue(np.isnan(train(bad).loss))
        else:
            with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "inf or nan"):
                train(bad)
        self.assertAllEqual([variable.numpy() for variable in state], before)

    @modes.all_modes
    def test_gated_adam_takes_adams_steps(self, mode):
        weights = []
        for optimizer in (tf.keras.optimizers.legacy.Adam(0.1), GatedAdam(lambda: 0.1, 1e-7)):
            agent = echo_agent(optimizer=optimizer)
            train = mode(agent.train)
            for reward in (0.5, -3, 0.1):
                train(window([[0, 0], [0, 0]], [reward]))
            weights.append(agent._q_network.offset.numpy())
        self.assertAllClose(*weights)
        self.assertGreater(abs(weights[0]), 0.01)

    @modes.all_modes
    def test_global_norm_clipping_scales_the_whole_gradient(self, mode):
        network = tfq.QNetwork(OBSERVATION, ACTION, fc_layer_params=[8])
        agent = make(
            tfq.DqnAgent, network, tf.keras.optimizers.legacy.SGD(1.0), max_gradient_norm=0.01, jit_compile=False
        )
        before, experience = network.get_weights(), random_windows(0, 8, 2)
        with tf.GradientTape() as tape:
            loss = agent.loss(experience).loss
        expected, _ = tf.clip_by_global_norm(tape.gradient(loss, network.trainable_weights), 0.01)
        mode(agent.train)(experience)
        self.assertAllClose([old - new for old, new in zip(before, network.get_weights(), strict=True)], expected)

    def test_initialize_after_a_restore_keeps_the_target_and_its_period(self):
        agents = [echo_agent(target_update_period=3) for _ in range(2)]
        experience = window([[0, 0], [5, 5]], [1])
        agents[0].initialize()
        agents[0].train(experience), agents[0].train(experience)
        path = tf.train.Checkpoint(agent=agents[0]).save(self.get_temp_dir() + "/agent")
        tf.train.Checkpoint(agent=agents[1]).restore(path).assert_consumed()
        agents[1].initialize()
        self.assertAllClose(weights(agents[1]), [0.2, 0])
        agents[1].train(experience)
        self.assertAllClose(weights(agents[1]), [0.3, 0.3])

    def test_summaries_are_written_around_the_compiled_step(self):
        agent = echo_agent(jit_compile=True, debug_summaries=True, summarize_grads_and_vars=True)
        folder = self.get_temp_dir()
        with tf.summary.create_file_writer(folder).as_default():
            agent.train(window([[0, 0], [5, 5]], [1]))
            tf.summary.flush()
        events = tf.compat.v1.train.summary_iterator(tf.io.gfile.glob(folder + "/*")[0])
        tags = " ".join(value.tag for event in events for value in event.summary.value)
        for tag in ("Losses/td_loss", "td_error", "summarize_grads"):
            self.assertIn(tag, tags)

    def test_a_network_that_calls_python_trains_without_xla(self):
        def double(values):
            return tf.ensure_shape(tf.numpy_function(lambda x: x * 2, [values], tf.float32), values.shape)

        network = tfq.QNetwork(OBSERVATION, ACTION, preprocessing_layers=tf.keras.layers.Lambda(double))
        agent = make(tfq.DqnAgent, network)
        experience = random_windows(0, 4, 2)
        self.assertAllClose(agent.loss(experience).loss, agent.train(experience).loss)

    @parameterized.parameters(
        ({"boltzmann_temperature": 1.0}, "epsilon_greedy=None"),
        ({"gamma": 1.5}, "gamma"),
        ({"n_step_update": 0}, "n_step_update"),
        ({"epsilon_greedy": 1.5}, "epsilon"),
        ({"shape": (5,)}, r"\(5,\).*\(2,\)"),
    )
    def test_bad_arguments_are_named(self, options, message):
        with self.assertRaisesRegex(ValueError, message):
            echo_agent(**options)


class RecurrentTest(modes.TestCase):
    def expected_errors(self, network, experience, n):
        q_values = network(experience.observation, experience.step_type, network.get_initial_state(2))[0].numpy()
        step_type, reward, discount = (
            np.array(x) for x in (experience.step_type, experience.reward, experience.discount)
        )
        errors = np.zeros([2, 5])
        for row, start in np.ndindex(errors.shape):
            end, total, weight = start, 0.0, 1.0
            while end < min(start + n, 5) and step_type[row, end] != LAST:
                total, weight, end = total + weight * reward[row, end], weight * 0.9 * discount[row, end], end + 1
            if end > start:
                taken = q_values[row, start, experience.action[row, start]]
                errors[row, start] = total + weight * q_values[row, end].max() - taken
        return errors

    @modes.all_modes
    def test_the_target_is_unrolled_over_the_whole_window(self, mode):
        experience = random_windows(0, 2, 6)
        step_type = tf.tensor_scatter_nd_update(experience.step_type, [[1, 2], [1, 3]], [LAST, FIRST])
        experience = experience._replace(step_type=step_type, next_step_type=tf.roll(step_type, -1, 1))
        network = tfq.QNetwork(OBSERVATION, ACTION, fc_layer_params=[8], lstm_size=4)
        agent = make(tfq.DdqnAgent, network, n_step_update=3, gamma=0.9, jit_compile=False)
        network.set_weights([weight * 3 for weight in network.get_weights()])
        agent.initialize()
        expected = self.expected_errors(network, experience, 3)
        self.assertAllClose(mode(agent.train)(experience).extra.td_error, expected, atol=1e-5)

    def test_a_stock_recurrent_network_trains_under_xla(self):
        network = q_rnn_network.QRnnNetwork(OBSERVATION, ACTION, None, None, None, [4], [4], [4])
        agent, experience = make(tfq.DqnAgent, network, gamma=0.9, jit_compile=True), random_windows(1, 2, 6)
        agent.initialize()
        expected = self.expected_errors(network, experience, 1)
        self.assertAllClose(agent.train(experience).extra.td_error, expected, atol=1e-5)
