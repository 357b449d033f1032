"""A function and then its arguments, against brute force over every call."""

import collections

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

import tfq_policies as tfq
from tests import modes
from tests.networks.fixtures import OBSERVATION, TABLE, as_actions, echo_policy, every_call, network_policy
from tests.policies.fixtures import SEED, random_step
from tfq_policies.environments.masks import MaskReader
from tfq_policies.errors import ConfigError, SpecError

CALLS = list(every_call(TABLE))
BY_FUNCTION = {"screen": (5, 2, 3), "queued": (5, 2)}
MASK = {"screen": tf.TensorSpec([2, 3], tf.bool), "minimap": tf.TensorSpec([2, 1], tf.bool)}


def brute_force(observation):
    """Returns the value `[B, calls]` of each call under an echo policy, and `-inf` for an illegal one."""
    observation = tf.nest.map_structure(np.asarray, observation)
    features, masks = observation["observation"], observation["action_mask"]
    q, columns = features["q"][0] | features["q"][1], []
    for function, places in CALLS:
        parts, legal = [q["function"][:, function]], features["available_actions"][:, function]
        for name, place in places.items():
            parts.append((q[name][:, function] if name in BY_FUNCTION else q[name])[(..., *place)])
            legal = legal & masks[name][(..., *place)] if name in masks else legal
        columns.append(np.where(legal, np.mean(parts, axis=0), -np.inf))
    return np.stack(columns, axis=1)


def numbered(actions):
    """Returns the place in `CALLS` of each action, in which unused arguments must be 0."""
    every, given = (np.column_stack(tf.nest.flatten(batch)).tolist() for batch in (as_actions(CALLS), actions))
    return np.array([every.index(row) for row in given])


def repeated(step, row, times):
    return tf.nest.map_structure(lambda leaf: tf.gather(leaf, [row] * times), step)


class CallsTest(modes.TestCase):
    def setUp(self):
        super().setUp()
        self.policy = echo_policy(TABLE.action_spec(), shapes=BY_FUNCTION, mask=MASK)

    @modes.all_modes
    def test_greedy_action_is_exact(self, mode):
        step = random_step(self.policy, [200])
        table = brute_force(step.observation)

        def best():
            value = self.policy.action_value(step)[0]
            return value.greedy_actions, value.max

        (actions, top), rows = mode(best)(), np.isfinite(table.max(1))
        self.assertAllEqual(numbered(actions)[rows], table.argmax(1)[rows])
        self.assertAllClose(top, np.where(rows, table.max(1), 0))
        self.assertEqual(set(actions["function"].numpy()), set(range(5)))
        self.assertFalse(rows.all())

    @modes.all_modes
    def test_an_unused_argument_enters_no_value_and_no_gradient(self, mode):
        step = random_step(self.policy, [1])
        spatial, structured = step.observation["observation"]["q"]
        spatial["screen2"] *= np.nan
        actions = as_actions([(2, {"queued": (1,), "screen": (1, 2), "screen2": (9, 9), "minimap": (1, 0)})])

        def differentiate(step):
            heads = step.observation["observation"]["q"]
            with tf.GradientTape() as tape:
                tape.watch(heads)
                value = self.policy.action_value(step)[0].evaluate_actions(actions)
            gradients = tape.gradient(value, heads, unconnected_gradients="zero")
            return value, tf.nest.map_structure(tf.convert_to_tensor, gradients[0] | gradients[1])

        value, gradients = mode(differentiate)(step)
        used = {"function": (0, 2), "queued": (0, 2, 1), "screen": (0, 2, 1, 2)}
        self.assertAllClose(value, [np.mean([(spatial | structured)[name][place] for name, place in used.items()])])
        for name, gradient in gradients.items():
            wanted = np.zeros(gradient.shape)
            wanted[used.get(name, ())] = 1 / 3 if name in used else 0
            self.assertAllClose(gradient, wanted)

    @parameterized.parameters({"epsilon": 0.6}, {"temperature": 1.5})
    def test_draws_follow_their_log_probabilities(self, **level):
        step = random_step(self.policy, [40])
        legal = np.isfinite(brute_force(step.observation))
        row = legal.sum(1).argmax()
        step = repeated(step, row, 20_000)
        choice = self.policy.choose(step, (), SEED, **level)
        wrapper = tfq.EpsilonGreedyPolicy if "epsilon" in level else tfq.BoltzmannPolicy
        calls = numbered(choice.action)
        self.assertEqual(set(calls), set(np.flatnonzero(legal[row])))
        chances = dict(zip(calls, np.exp(choice.log_probability), strict=True))
        self.assertAllClose(sum(chances.values()), 1, atol=1e-5)
        for drawn in (calls, numbered(wrapper(self.policy, **level).action(step, (), SEED).action)):
            counts = collections.Counter(drawn)
            self.assertAllClose([counts[call] / 20_000 for call in chances], list(chances.values()), atol=0.012)
        logs = [choice.distributions[name].log_prob(choice.indices[name]) for name in TABLE.names]
        self.assertAllClose(sum(logs), choice.log_probability, atol=1e-5)
        self.assertAllEqual(choice.indices["screen"], choice.action["screen"][:, 1] * 3 + choice.action["screen"][:, 0])

    def test_compiled_choice_is_the_eager_one(self):
        arguments = (self.policy.time_step_spec, TABLE.action_spec(), self.policy.q_function.network, True)
        compiled = tfq.MixedQPolicy(*arguments, function_table=TABLE, jit_compile=True)
        step = random_step(compiled, [50])
        eager, choice = (policy.choose(step, (), SEED) for policy in (self.policy, compiled))
        self.assertAllEqual(numbered(choice.action), numbered(eager.action))
        self.assertAllClose(sum(compiled.action(step, (), SEED).info.log_probability.values()), eager.log_probability)
        self.assertRaisesRegex(ConfigError, "not both", compiled.choose, step, epsilon=0.1, temperature=1.0)

    @parameterized.parameters(
        ({"shapes": {"screen": (3, 2)}}, r"'screen' has shape \(3, 2\), but it needs \(2, 3\)"),
        ({"shapes": {"function": (4,)}}, r"'function' has shape \(4,\), but it needs \(5,\)"),
        ({"mask": {"screen": tf.TensorSpec([3, 2], tf.bool)}}, r"'screen' has shape \(3, 2\).*\(2, 3\)"),
        ({"mask": {"radar": tf.TensorSpec([3], tf.bool)}}, r"\(3,\) for 'radar'"),
        ({"available_actions": tf.TensorSpec([3], tf.int32)}, r"'function' has shape \(3,\).*\(5,\)"),
    )
    def test_names_what_does_not_fit(self, changes, message):
        self.assertRaisesRegex(SpecError, message, echo_policy, TABLE.action_spec(), **changes)

    @parameterized.parameters((2, 3), (3, 2), (3, 4), (4, 4))
    def test_a_gymnasium_mask_on_points_is_a_map_or_rows(self, height, width):
        table = tfq.FunctionTable({"screen": (height, width)}, {"function": 1}, [["screen"]])
        spaces = gymnasium.spaces
        space = spaces.Dict(function=spaces.Discrete(1), screen=spaces.MultiDiscrete([width, height]))
        x, y = np.arange(width) != 0, np.arange(height) != 1
        for given, legal in [(np.outer(y, x),) * 2, ((x, y), np.outer(y, x)), (None, np.ones((height, width), bool))]:
            mask = {"function": None, "screen": given}
            reader = MaskReader(space, mask)
            policy = echo_policy(table.action_spec(), table, mask=reader.spec)
            step = random_step(policy, [1])
            step.observation["action_mask"]["screen"] = reader.read(mask)[1][None]
            self.assertAllEqual(policy.action_value(step)[0].arguments["screen"].mask[0], legal.ravel())

    def test_refuses_points_whose_axes_are_swapped(self):
        swapped = TABLE.action_spec() | {"screen": BoundedTensorSpec([2], tf.int32, 0, [1, 2])}
        self.assertRaisesRegex(SpecError, r"'screen' has shape \(2, 3\).*\[2, 1\]", echo_policy, swapped)


class NetworkTest(modes.TestCase):
    @parameterized.parameters(
        {},
        {"by_function": False, "dueling": True},
        {"head": tfq.CategoricalHead(5), "dueling": True},
        {"head": tfq.QuantileHead(3)},
        {"head": tfq.ImplicitQuantileHead(4), "dueling": True},
    )
    def test_greedy_action_is_the_best_of_every_call(self, **options):
        policy = network_policy(TABLE.action_spec(), **options)
        step = random_step(policy, [12])
        value, available = policy.action_value(step)[0], step.observation["available_actions"].numpy()
        every = tf.nest.map_structure(lambda leaf: np.concatenate([leaf] * 12), as_actions(CALLS))
        table = value[np.repeat(np.arange(12), len(CALLS))].evaluate_actions(every).numpy().reshape(12, -1)
        table = np.where(available[:, [function for function, _ in CALLS]], table, -np.inf)
        rows = available.any(1)
        self.assertAllClose(table[range(12), numbered(value.greedy_actions)][rows], table.max(1)[rows], atol=1e-5)

    @modes.all_modes
    def test_finds_the_best_of_more_maps_than_it_computes_at_once(self, mode):
        table = tfq.FunctionTable({"screen": (2, 3)}, {"function": 30}, [["screen"]] * 30)
        spec = OBSERVATION | {"available_actions": tf.TensorSpec([30], tf.bool)}
        policy = network_policy(table.action_spec(), spec, table)
        step = random_step(policy, [3, 4])
        (spatial, structured), _ = policy.q_function.network(step.observation)
        features, weights, offsets = spatial["screen"]
        maps = np.einsum("btyxc,gc->btgyx", features, weights[..., 0]).max((3, 4)) + offsets[..., 0]
        wanted = np.where(step.observation["available_actions"], (maps + structured["function"]) / 2, -np.inf)
        self.assertAllClose(mode(lambda: policy.action_value(step)[0].q_values["function"])(), wanted, atol=1e-5)

    def test_a_map_moves_with_the_screen_and_sees_the_structured_features(self):
        table = tfq.FunctionTable({"screen": (9, 12)}, {})
        spec = {"screen": BoundedTensorSpec([9, 12], tf.int32, 0, 99), "gold": tf.TensorSpec([], tf.int64)}
        network = network_policy(table.flat_action_spec(), spec, table).q_function.network
        screens = np.zeros((3, 9, 12), np.int32)
        screens[0, 3, 3] = screens[1, 4, 7] = screens[2, 3, 3] = 50
        maps = network({"screen": screens, "gold": np.array([0, 0, 9])})[0].spatial["screen"].numpy()
        around = np.stack([maps[0, 2:5, 2:5], maps[1, 3:6, 6:9], maps[2, 2:5, 2:5]])
        around -= around.mean((1, 2), keepdims=True)
        self.assertAllClose(around[0], around[1], atol=1e-5)
        self.assertNotAllClose(around[0], around[2], atol=1e-3)

    def test_a_wide_integer_is_a_count(self):
        spec = OBSERVATION | {"gold": BoundedTensorSpec([], tf.int32, 0, 2**31 - 1)}
        self.assertLess(network_policy(TABLE.action_spec(), spec).q_function.network.count_params(), 2000)

    def test_stacked_frames_are_masked_by_the_newest(self):
        policy = echo_policy(TABLE.action_spec(), available_actions=tf.TensorSpec([5, 3], tf.bool))
        step = random_step(policy, [9])
        mask = policy.action_value(step)[0].function.mask
        self.assertAllEqual(mask, step.observation["available_actions"][..., -1])

    def test_names_a_head_that_does_not_fit_its_surface(self):
        with self.assertRaisesRegex(SpecError, r"'minimap' has shape \(2, 1\).*\(1, 2\)"):
            network_policy(TABLE.action_spec(), OBSERVATION | {"minimap": tf.TensorSpec([1, 2])})
        network = tfq.QNetwork(OBSERVATION, BoundedTensorSpec([], tf.int32, 0, 23))
        with self.assertRaisesRegex(SpecError, "pair of dicts"):
            tfq.MixedQPolicy(time_step_spec(OBSERVATION), TABLE.flat_action_spec(), network, function_table=TABLE)
