import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tests import modes
from tests.environments.fakes import Fixed
from tfq_policies import from_gymnasium
from tfq_policies.errors import EnvironmentFault, SpecError

UNSORTED = Dict([("z", Discrete(2)), ("a", Discrete(3))])
PADDED = [[1, 0, 1], [0, 1, 0]]


class MasksTest(modes.TestCase):
    @parameterized.named_parameters(
        ("list", Discrete(3), [True, False, True], [1, 0, 1]),
        ("non_zero_is_legal", Discrete(3), np.array([0.5, 0, -2]), [1, 0, 1]),
        ("no_legal_action", Discrete(2), [0, 0], [0, 0]),
        ("row_an_element", MultiDiscrete([3, 2]), (np.array([1, 0, 1]), np.array([0, 1])), PADDED),
        ("concatenated_rows", MultiDiscrete([3, 2]), [1, 0, 1, 0, 1], PADDED),
        ("padded_rows", MultiDiscrete([3, 2]), np.array([[1, 0, 1], [0, 1, 1]]), PADDED),
        ("combinations", MultiDiscrete([3, 2]), np.array([[1, 0], [0, 1], [1, 1]]), [[1, 0], [0, 1], [1, 1]]),
        ("rows_unlike_combinations", MultiDiscrete([2, 3]), ([1, 0], [0, 1, 1]), [1, 0, 0, 1, 1]),
        ("forced_bits", MultiBinary(3), np.array([0, 1, 2], np.int8), [[1, 0], [0, 1], [1, 1]]),
        ("dict", UNSORTED, {"z": [0, 1], "a": [1, 1, 0]}, {"a": [1, 1, 0], "z": [0, 1]}),
        ("flat_in_the_order_of_the_space", UNSORTED, [0, 1, 1, 1, 0], {"a": [1, 1, 0], "z": [0, 1]}),
        ("none_allows_all", Tuple([Discrete(2), Discrete(3)]), (None, [0, 1, 0]), ([1, 1], [0, 1, 0])),
    )
    def test_reads_each_form(self, space, given, expected):
        env = from_gymnasium(Fixed(action_space=space, action_mask=given))
        mask = env.reset().observation["action_mask"]
        self.assertEqual(tf.nest.map_structure(np.ndarray.tolist, mask), expected)
        for leaf, spec in zip(*map(tf.nest.flatten, (mask, env.observation_spec()["action_mask"])), strict=True):
            self.assertEqual((leaf.shape, leaf.dtype, spec.dtype), (spec.shape, bool, bool))

    def test_a_mask_among_other_entries_leaves_the_features(self):
        space = Dict(board=Box(0, 1, (1,)), turn=Discrete(2), action_mask=MultiBinary(2))
        env = from_gymnasium(Fixed(space, {"board": [0.5], "turn": 1, "action_mask": [0, 1]}))
        self.assertEqual(
            tf.nest.map_structure(np.ndarray.tolist, env.reset().observation),
            {"observation": {"board": [0.5], "turn": 1}, "action_mask": [False, True]},
        )

    def test_refuses_a_mask_of_the_wrong_width(self):
        with self.assertRaisesRegex(EnvironmentFault, r"'action' has shape \(3,\), but it needs \(2,\)"):
            from_gymnasium(Fixed(action_mask=[1, 1, 1]))
        with self.assertRaisesRegex(EnvironmentFault, r"shape \(4,\), but it needs .* or \(5,\) end to end"):
            from_gymnasium(Fixed(action_space=UNSORTED, action_mask=[1, 1, 1, 1]))

    def test_refuses_a_mask_on_continuous_actions(self):
        with self.assertRaisesRegex(SpecError, "not discrete"):
            from_gymnasium(Fixed(action_space=Box(0, 1, (2,)), action_mask=[1, 1]))

    def test_only_a_last_step_may_leave_its_mask_out(self):
        inner = Fixed(action_mask=[1, 0])
        env = from_gymnasium(inner)
        env.reset()
        inner.info = {}
        with self.assertRaisesRegex(EnvironmentFault, "none on a later step"):
            env.step(0)
        inner.truncated = True
        self.assertAllEqual(env.step(0).observation["action_mask"], [True, True])

    def test_does_not_ignore_a_mask_that_reset_left_out(self):
        inner = Fixed()
        env = from_gymnasium(inner)
        env.reset()
        inner.info = {"action_mask": [1, 0]}
        with self.assertRaisesRegex(EnvironmentFault, "from step, but not from reset"):
            env.step(0)
