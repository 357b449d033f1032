"""Subclasses, gin, summaries and checkpoints of a program written for stock's agent."""

import tempfile
from pathlib import Path

import gin
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.agents.categorical_dqn import categorical_dqn_agent
from tf_agents.agents.dqn import dqn_agent
from tf_agents.networks import categorical_q_network, sequential
from tf_agents.policies import py_tf_eager_policy, random_tf_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.train import triggers
from tf_agents.trajectories import restart, time_step_spec

import tfq_policies as tfq
from tests import modes
from tests.agents.fixtures import random_windows, window
from tests.agents.stock_programs import ACTION, KERNEL, OBSERVATION, Wrapped, agent, dense, reports, step
from tfq_policies.errors import ConfigError


def subclass(base=tfq.DqnAgent, **members):
    return type("Mine", (base,), members)


def with_100_added(self, *args, **kwargs):
    info = tfq.DqnAgent._loss(self, *args, **kwargs)
    return info._replace(loss=info.loss + 100)


class HookTest(modes.TestCase):
    @parameterized.parameters(
        ("_loss", with_100_added, 103.5),
        ("_compute_next_q_values", lambda self, steps, info: tf.constant([20.0]), 19.5),
        ("_compute_q_values", lambda self, steps, *_, **__: self._q_network(steps.observation)[0][:, 1], 2.5),
        ("_td_loss", lambda self, q, after, rewards, discounts: ((rewards + after - q) ** 2, q), 16),
    )
    def test_a_hook_of_the_loss_is_used_and_reported_once(self, hook, method, loss):
        made = agent(subclass(**{hook: method}), train_step_counter=tf.Variable(5))
        with reports() as said:
            self.assertAllClose(made.train(step()).loss, loss)
            tf.function(made.train, autograph=False)(step())
        self.assertEqual([hook in text for text in said], [True])
        self.assertEqual(int(made.train_step_counter), 7)
        self.assertNotAllClose(made._target_q_network.get_weights()[0], KERNEL)

    def test_the_policies_and_the_target_updater_are_the_subclass_s(self):
        calls, random = [], random_tf_policy.RandomTFPolicy(time_step_spec(OBSERVATION), ACTION)
        hooks = {
            "_setup_policy": lambda self, *args: (tfq.DqnAgent._setup_policy(self, *args)[0], random),
            "_get_target_updater": lambda self, tau, period: lambda: calls.append(period),
        }
        made = agent(subclass(**hooks), target_update_period=7)
        self.assertAllClose(made.train(step()).loss, 3.5)
        self.assertIs(made.collect_policy, random)
        self.assertEqual(calls, [7])
        self.assertAllEqual(made._target_q_network.get_weights()[0], KERNEL)

    def test_a_hook_is_refused_where_stocks_loss_cannot_run(self):
        kind, shifted = subclass(_td_loss=lambda *_: None), BoundedTensorSpec((), tf.int32, 1, 2)
        with self.assertRaisesRegex(ConfigError, "_td_loss"):
            kind(time_step_spec(OBSERVATION), shifted, sequential.Sequential([dense()]), None)

    def test_our_names_are_free_for_a_subclass_and_a_network(self):
        class Net(Wrapped):
            def __init__(self, name="Net"):
                super().__init__(tf.identity, name)
                self.head, self.layout, self.splitter, self.function_table = tf.nn.relu, "NHWC", tf.split, {"a": 1}

        names = ("learn", "differentiate", "descend", "td_loss", "update_target", "update_count", "q_function", "_step")
        made = agent(subclass(**dict.fromkeys(names, lambda self: "mine")), Net(), jit_compile=False)
        self.assertAllClose(made.train(step()).loss, 3.5)
        self.assertEqual({getattr(made, name)() for name in names}, {"mine"})


class ArgumentTest(modes.TestCase):
    def test_gin_bindings_for_stocks_classes_fill_what_is_not_given(self):
        self.addCleanup(gin.clear_config)
        gin.parse_config("DqnAgent.gamma=0.25\nQNetwork.fc_layer_params=(9,)\nTFUniformReplayBuffer.max_length=77")
        self.assertAllClose(agent(tfq.DdqnAgent).loss(step()).loss, 0.5)
        self.assertAllClose(agent(tfq.DqnAgent, gamma=1.0).loss(step()).loss, 3.5)
        self.assertEqual(tfq.QNetwork(OBSERVATION, ACTION)._encoder.layers[-1].units, 9)
        self.assertEqual(tfq.UniformReplayBuffer(OBSERVATION, 1).capacity, 77)

    def test_a_keras_schedule_follows_the_train_step(self):
        made = agent(tfq.DqnAgent, epsilon_greedy=tf.keras.optimizers.schedules.PolynomialDecay(0.9, 50, 0.2))
        made.train_step_counter.assign(25)
        self.assertAllClose([made.collect_policy.rate(), tf.function(made.collect_policy.rate)()], [0.55, 0.55])

    def test_any_entry_named_action_mask_is_obeyed(self):
        spec = {"board": OBSERVATION, "hand": OBSERVATION, "action_mask": tf.TensorSpec([2], tf.int32)}
        made = agent(tfq.DqnAgent, tfq.QNetwork(spec, ACTION), None, spec, epsilon_greedy=1.0, jit_compile=False)
        seen = {"board": tf.ones([200, 2]), "hand": tf.ones([200, 2]), "action_mask": tf.constant([[0, 1]] * 200)}
        self.assertAllEqual(made.collect_policy.action(restart(seen, 200)).action, [1] * 200)

    def test_the_categorical_agent_takes_stocks_steps(self):
        spec, action, results = tf.TensorSpec([3]), BoundedTensorSpec((), tf.int32, 0, 3), []
        for kind in (categorical_dqn_agent.CategoricalDqnAgent, tfq.CategoricalDqnAgent):
            tf.keras.utils.set_random_seed(0)
            net = categorical_q_network.CategoricalQNetwork(spec, action, 7, fc_layer_params=[8])
            options = {"min_q_value": -3, "max_q_value": 4, "n_step_update": 2, "gamma": 0.9}
            made = kind(time_step_spec(spec), action, net, tf.keras.optimizers.legacy.SGD(0.5), **options)
            made.initialize()
            results.append(([made.train(random_windows(seed, 6, 3)).loss for seed in range(2)], net.get_weights()))
        self.assertAllClose(*results, atol=1e-5)


class RecordTest(modes.TestCase):
    def summaries(self, kind, counter):
        folder = tempfile.mkdtemp(dir=self.get_temp_dir())
        made = agent(kind, Wrapped(tf.identity), None, OBSERVATION, debug_summaries=True, train_step_counter=counter)
        with tf.summary.create_file_writer(folder).as_default(), tf.summary.record_if(lambda: counter % 2 == 0):
            made.train(step()), made.train(step())
            tf.summary.flush()
        events = tf.compat.v1.train.summary_iterator(tf.io.gfile.glob(folder + "/*")[0])
        return {(e.step, value.tag): tf.make_ndarray(value.tensor) for e in events for value in e.summary.value}

    def test_summaries_are_stocks_with_an_int32_counter_too(self):
        stock = self.summaries(dqn_agent.DqnAgent, tf.Variable(0, dtype=tf.int64))
        self.assertIn((0, "loss/next_q_values/mean"), stock)
        self.assertAllClose(self.summaries(tfq.DqnAgent, tf.Variable(0)), stock)

    def test_stocks_checkpoint_keeps_the_time_of_the_next_sync(self):
        stock, ours = (agent(kind, target_update_period=3) for kind in (dqn_agent.DqnAgent, tfq.DqnAgent))
        stock.train(step()), stock.train(step())
        path = tf.train.Checkpoint(agent=stock).save(self.get_temp_dir() + "/stock")
        tf.train.Checkpoint(agent=ours).restore(path).assert_consumed()
        ours.train(step())
        self.assertAllClose(ours._target_q_network.get_weights(), [KERNEL + np.array([[0.3, 0], [0, 0]])])

    def test_a_checkpoint_of_the_first_release_goes_on_as_it_did_there(self):
        clock, net = tf.Variable(0, dtype=tf.int64), tfq.QNetwork(OBSERVATION, ACTION, fc_layer_params=[3])
        options = {"epsilon_greedy": tfq.LinearSchedule(1.0, 0.0, 10, clock), "target_update_period": 3}
        made = agent(tfq.DqnAgent, net, tf.keras.optimizers.Adam(0.1), jit_compile=False, **options)
        replay = tfq.PrioritizedReplayBuffer(made.collect_data_spec, 1, 8, beta=tfq.LinearSchedule(0.4, 1.0, 10, clock))
        stored = Path(__file__).with_name("stored") / "v1" / "checkpoint"
        tf.train.Checkpoint(agent=made, replay=replay).read(str(stored)).assert_consumed()
        self.assertAllClose(made.collect_policy.rate(), 0.6)
        for loss in (0.126372, 0.408044, 0.279150):  # What the release itself went on to give.
            experience, info = replay.get_next(4, 2)
            result = made.train(experience, info.weights)
            replay.update_priorities(info.ids, result.extra.td_error)
            self.assertAllClose(result.loss, loss, atol=1e-5)

    def test_the_trigger_s_checkpoints_update_each_saved_policy(self):
        folder, counter = tempfile.mkdtemp(dir=self.get_temp_dir()), tf.Variable(0, dtype=tf.int64)
        epsilon = tfq.LinearSchedule(1.0, 0.0, 1, counter)
        made = agent(tfq.DqnAgent, epsilon_greedy=epsilon, train_step_counter=counter, jit_compile=False)
        trigger = triggers.PolicySavedModelTrigger(folder, made, counter, 1, save_greedy_policy=False)
        made.train(window([[1, 0], [0, 1]], [1]))
        made._q_network.set_weights([KERNEL[:, ::-1]])
        trigger(1)
        seen = restart(np.ones([200, 2], np.float32), 200)
        for name, actions in (("collect_policy", {0}), ("policy", {0, 1})):
            options = {"load_specs_from_pbtxt": True, "batch_time_steps": False}
            saved = py_tf_eager_policy.SavedModelPyTFEagerPolicy(f"{folder}/{name}", **options)
            saved.update_from_checkpoint(f"{folder}/checkpoints/policy_checkpoint_0000000001")
            self.assertEqual(set(saved.action(seen).action.numpy()), actions)
