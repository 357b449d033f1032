"""The function table, and acting on its heads end to end."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.specs import BoundedTensorSpec

import tfq_policies as tfq
from tests import modes
from tests.networks.fixtures import OBSERVATION, TABLE, echo_policy, network_policy
from tests.policies.fixtures import SEED, random_step
from tfq_policies.errors import SpecError

SIZES = [6, 2, 6, 5, 2, 3]
PREVIOUS = BoundedTensorSpec([], tf.int32, -1, 4)


def legal_alternatives(observation):
    rows = []
    for previous, available in zip(observation["previous_function"], observation["available_actions"], strict=True):
        used = (TABLE.arguments[previous] if previous >= 0 else ()) or ("function",)
        rows.append(np.repeat([name in used for name in TABLE.names], SIZES))
        rows[-1][14:19] &= available.numpy()
    return np.array(rows)


class TableTest(modes.TestCase):
    @modes.all_modes
    def test_encodes_and_decodes_every_alternative(self, mode):
        points = [(head, x, y) for head, width in enumerate([3, 1, 3]) for y in range(2) for x in range(width)]
        rest = [(head, -1, -1) for head in (3, 4, 5) for _ in range(SIZES[head])]
        decoded = mode(lambda: TABLE.decode(tf.range(6, 32), shift=7))()
        self.assertAllEqual(np.c_[decoded.head, decoded.x, decoded.y], [(-1,) * 3, *points, *rest, (-1,) * 3])
        self.assertAllEqual(decoded.value, [-1, *(value for size in SIZES for value in range(size)), -1])
        for head, name in enumerate(TABLE.names):
            own = decoded.head.numpy() == head
            argument = np.c_[decoded.x, decoded.y][own] if name in TABLE.spatial else decoded.value[own]
            self.assertAllEqual(mode(TABLE.encode)(name, argument, 7), np.arange(6, 32)[own])

    def test_a_value_out_of_range_does_not_spill_into_another(self):
        self.assertAllEqual(TABLE.encode("screen", [[3, 0], [0, 2], [-1, 1]]), [-1, -1, -1])
        self.assertEqual(TABLE.encode("queued", 2), -1)

    @parameterized.parameters(
        ({"spatial": {"screen": 4}}, "'screen' needs"),
        ({"structured": {"queued": 0}}, "'queued' needs"),
        ({"structured": {"function": 1}, "arguments": [["screen"]]}, "Function 0 uses"),
        ({"structured": {"function": 3}, "arguments": [[]]}, r"\(3,\).*\(1,\)"),
        ({"spatial": {"a": (1, 1)}, "structured": {"a": 1}}, "distinct"),
        ({"heads": {}}, "function_table must be"),
    )
    def test_refuses_a_bad_table(self, keywords, message):
        self.assertRaisesRegex(SpecError, message, tfq.FunctionTable.of, keywords)


class AlternativesTest(modes.TestCase):
    @modes.all_modes
    def test_the_previous_function_masks_the_heads_it_does_not_use(self, mode):
        policy = echo_policy(TABLE.flat_action_spec(shift=-3), previous_function=PREVIOUS)
        step = random_step(policy, [100])
        spatial, structured = step.observation["q"]
        q = np.concatenate([np.reshape((spatial | structured)[name], (100, -1)) for name in TABLE.names], axis=1)
        legal = legal_alternatives(step.observation)
        rows = legal.any(1)
        greedy, warm = mode(lambda: (policy.choose(step, (), SEED, epsilon=0.0), policy.choose(step, (), SEED)))()
        self.assertAllEqual(greedy.action[rows], np.where(legal, q, -np.inf).argmax(1)[rows] - 3)
        self.assertAllEqual(greedy.indices.head, np.repeat(range(6), SIZES)[greedy.action + 3])
        self.assertIsInstance(warm.distributions, tfq.ShiftedCategorical)
        chances = (np.exp(q) * legal)[rows] / (np.exp(q) * legal)[rows].sum(1, keepdims=True)
        self.assertAllClose(warm.distributions.probs_parameter()[rows], chances)
        self.assertAllClose(np.exp(warm.log_probability[rows]), chances[range(rows.sum()), warm.action[rows] + 3])

    def test_dueling_centres_on_the_legal_alternatives(self):
        policy = network_policy(TABLE.flat_action_spec(), OBSERVATION | {"previous_function": PREVIOUS}, dueling=True)
        for variable, number in zip(policy.q_function.network._value.variables, (0, 7), strict=True):
            variable.assign(np.full(variable.shape, number))
        step = random_step(policy, [20])
        legal, q = legal_alternatives(step.observation), policy.action_value(step)[0].q_values
        self.assertAllClose(np.sum((q - 7) * legal, axis=1), np.zeros(20), atol=1e-4)
        self.assertGreater(np.std(q.numpy()[legal]), 0.1)

    def test_refuses_an_action_of_another_size(self):
        with self.assertRaisesRegex(SpecError, r"'screen': \(2, 3\).*24 values"):
            echo_policy(BoundedTensorSpec([], tf.int32, 0, 24))
