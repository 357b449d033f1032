"""Branching, joint and binned heads, against NumPy over every combination."""

import itertools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

import tfq_policies as tfq
from tests import modes
from tests.agents import fixtures as agents
from tests.networks.fixtures import Echo
from tests.policies.fixtures import SEED, frequencies, random_step, step_of
from tfq_policies.errors import SpecError

NESTED = {"move": BoundedTensorSpec([2], tf.int32, [-1, 2], [1, 3]), "fire": BoundedTensorSpec([], tf.int8, 0, 1)}
OUTPUTS = {"move": tf.TensorSpec([2, 3]), "fire": tf.TensorSpec([2])}
MASKS = {"move": tf.TensorSpec([2, 3], tf.bool), "fire": tf.TensorSpec([2], tf.bool)}
PAIR = BoundedTensorSpec([2], tf.int32, [1, 0], [3, 1])


def echo_policy(outputs, action_spec, mask=None, **options):
    spec = {"q": outputs} if mask is None else {"observation": {"q": outputs}, "action_mask": mask}
    return tfq.QPolicy(time_step_spec(spec), action_spec, Echo({"q": outputs}), True, jit_compile=False, **options)


def legal_rows(masks):
    """Returns the rows of the three elements. An empty one allows its first value, unless all three are empty."""
    rows = [masks["fire"].numpy(), masks["move"].numpy()[:, 0], masks["move"].numpy()[:, 1, :2]]
    has_any = np.concatenate(rows, axis=1).any(axis=1)
    for row in rows:
        row[has_any & ~row.any(axis=1), 0] = True
    return rows


class BranchingTest(modes.TestCase):
    @modes.all_modes
    def test_greedy_action_is_the_best_legal_combination(self, mode):
        policy = echo_policy(OUTPUTS, NESTED, MASKS)
        step = random_step(policy, [60])
        q, masks = step.observation["observation"]["q"], step.observation["action_mask"]
        masks.update({name: tf.concat([tf.zeros_like(mask[:5]), mask[5:]], 0) for name, mask in masks.items()})

        def best(step):
            value = policy.action_value(step)[0]
            return value.greedy_actions, value.max

        actions, top = mode(best)(step)
        pairs = zip(legal_rows(masks), [q["fire"], q["move"][:, 0], q["move"][:, 1, :2]], strict=True)
        fire, first, second = (np.where(legal, values, -np.inf) for legal, values in pairs)
        table = ((fire[:, :, None, None] + first[:, None, :, None] + second[:, None, None, :]) / 3).reshape(60, -1)
        is_playable, wanted = np.isfinite(table.max(1)), np.unravel_index(table.argmax(1), (2, 3, 2))
        self.assertBetween(is_playable.sum(), 50, 55)
        self.assertAllClose(top, np.where(is_playable, table.max(1), 0))
        self.assertAllEqual(actions["fire"][is_playable], wanted[0][is_playable])
        self.assertAllEqual(actions["move"][is_playable], (np.stack(wanted[1:], 1) + np.array([-1, 2]))[is_playable])

    @modes.all_modes
    def test_each_element_explores_its_own_legal_values(self, mode):
        policy = tfq.EpsilonGreedyPolicy(echo_policy(OUTPUTS, NESTED, MASKS), 0.5)
        one = {
            "observation": {"q": {"move": [[0.0, 9, 1], [1, 0, 9]], "fire": [0.0, 1]}},
            "action_mask": {"move": [[True, False, True], [True, True, True]], "fire": [True, False]},
        }
        many = tf.__internal__.nest.map_structure_up_to(
            policy.time_step_spec.observation, lambda leaf: tf.constant([leaf] * 4000), one
        )
        actions, _, info = mode(policy.action)(step_of(many, [4000]), (), SEED)
        move = actions["move"].numpy()
        self.assertAllClose(frequencies(move[:, 0], -1), [0.25, 0, 0.75], atol=0.03)
        self.assertAllClose(frequencies(move[:, 1], 2), [0.75, 0.25, 0], atol=0.03)
        self.assertAllEqual(actions["fire"], np.zeros(4000))
        self.assertAllClose(np.exp(info.log_probability["move"]), np.where(move == [1, 2], 0.75, 0.25).prod(1))

    def test_weights_grow_with_the_sum_of_the_sizes(self):
        network = tfq.QNetwork(tf.TensorSpec([4]), BoundedTensorSpec([30], tf.int32, 0, 10), fc_layer_params=None)
        network.create_variables()
        self.assertEqual(network.count_params(), (4 + 1) * 30 * 11)

    def test_dueling_branches_share_one_state_value(self):
        network = tfq.QNetwork(tf.TensorSpec([4]), NESTED, dueling=True)
        q, _ = network(np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32))
        self.assertAllClose(np.mean(q["fire"], -1), np.mean(q["move"][:, 0], -1))
        self.assertAllClose(np.mean(q["fire"], -1), np.mean(q["move"][:, 1, :2], -1))

    def test_every_branch_is_pulled_to_one_target(self):
        agent = agents.echo_agent((2, 2), BoundedTensorSpec([2], tf.int32, 0, 1))
        window = agents.window([[[5.0, 0], [0, 7]], [[2, 4], [8, 6]]], [1.0], actions=[[0, 1], [0, 0]])
        errors = 1 + 0.9 * (4 + 8) / 2 - np.array([5, 7])
        self.assertAllClose(agent.loss(window).loss, np.mean([errors[0] - 0.5, errors[1] ** 2 / 2]))

    @parameterized.parameters(
        (OUTPUTS | {"move": tf.TensorSpec([2, 4])}, MASKS, r"output for 'action/move' has shape \(2, 4\).*\(2, 3\)"),
        (OUTPUTS, MASKS | {"fire": tf.TensorSpec([3], tf.bool)}, r"mask of 'action/fire' has shape \(3,\).*\(2,\)"),
        (OUTPUTS, tf.TensorSpec([4], tf.bool), r"\(4,\).*'move': \(2, 3\)"),
        (OUTPUTS, tf.TensorSpec([12], tf.bool), "each combination.*joint head"),
    )
    def test_names_what_does_not_fit(self, outputs, masks, message):
        self.assertRaisesRegex(SpecError, message, echo_policy, outputs, NESTED, masks)


class JointTest(modes.TestCase):
    @modes.all_modes
    def test_masks_combinations(self, mode):
        policy = echo_policy(tf.TensorSpec([6]), PAIR, tf.TensorSpec([3, 2], tf.bool), head=tfq.ScalarHead(joint=True))
        q, legal = np.array([0, 9, 9, 1, 2, 9], np.float32), [[True, False], [False, True], [True, False]]
        step = step_of(
            {"observation": {"q": np.tile(q, (4000, 1))}, "action_mask": np.tile(legal, (4000, 1, 1))}, [4000]
        )
        greedy, drawn = mode(lambda: (tfq.GreedyPolicy(policy).action(step), policy.action(step, (), SEED)))()
        self.assertAllEqual(greedy.action[0], [3, 0])
        chances = np.exp(q) * np.ravel(legal) / np.exp([0, 1, 2]).sum()
        index = 2 * (drawn.action[:, 0] - 1) + drawn.action[:, 1]
        self.assertAllClose(frequencies(index, count=6), chances, atol=0.03)
        self.assertAllClose(np.exp(drawn.info.log_probability), chances[index])

    def test_numbers_every_combination_and_joins_masks_on_leaves(self):
        policy = echo_policy(tf.TensorSpec([12]), NESTED, MASKS, head=tfq.ScalarHead(joint=True))
        step = random_step(policy, [8])
        value, masks = policy.action_value(step)[0], step.observation["action_mask"]
        every = np.array(list(itertools.product([0, 1], [-1, 0, 1], [2, 3])))
        actions = value.decode(tf.range(12))
        self.assertAllEqual(np.c_[actions["fire"], actions["move"]], every)
        self.assertAllEqual(value.encode(actions), np.arange(12))
        self.assertEqual(value.encode({"fire": 0, "move": [0, 4]}), -1)
        fire, first, second = legal_rows(masks)
        legal = fire[:, every[:, 0]] & first[:, every[:, 1] + 1] & second[:, every[:, 2] - 2]
        self.assertAllEqual(value.flat.mask, legal)

    def test_refuses_a_large_product(self):
        with self.assertRaisesRegex(SpecError, "25,937,424,601 combinations"):
            tfq.QNetwork(tf.TensorSpec([4]), BoundedTensorSpec([10], tf.int32, 0, 10), head=tfq.ScalarHead(joint=True))


class BinnedTest(modes.TestCase):
    @modes.all_modes
    def test_takes_evenly_spaced_values(self, mode):
        spec = BoundedTensorSpec([2], tf.float32, [-2, 0], [2, 1])
        policy = echo_policy(tf.TensorSpec([2, 5]), spec, head=tfq.ScalarHead(bins=5))
        step = random_step(policy, [200])

        def act():
            value = policy.action_value(step)[0]
            near = value.evaluate_actions(tf.constant([[0.9, 0.3]] * 200))
            return value.greedy_actions, near, tfq.EpsilonGreedyPolicy(policy, 1.0).action(step, (), SEED)

        greedy, near, drawn = mode(act)()
        q = step.observation["q"].numpy()
        self.assertAllClose(greedy, q.argmax(-1) * [1, 0.25] - [2, 0])
        self.assertAllClose(near, (q[:, 0, 3] + q[:, 1, 1]) / 2)
        self.assertAllClose(np.unique(drawn.action[:, 1]), [0, 0.25, 0.5, 0.75, 1])
        self.assertAllClose(drawn.info.log_probability, np.full(200, -np.log(25)))

    def test_needs_finite_bounds(self):
        with self.assertRaisesRegex(SpecError, "finite bounds"):
            tfq.QNetwork(tf.TensorSpec([4]), tf.TensorSpec([1]), head=tfq.ScalarHead(bins=3))
