import numpy as np
import tensorflow as tf

from tests import modes
from tfq_policies.environments import registry
from tfq_policies.environments.tensor.minatar import ALL_BRICKS, LEFT, RIGHT, STAY, Breakout, State
from tfq_policies.errors import ConfigError

SEED = tf.constant([1, 2], tf.int64)
ROW_3_COLUMN_5 = 1 << 25
BEFORE = {"paddle_x": 4, "x": 4, "y": 5, "dx": 1, "dy": 1, "trail": 0, "bricks": ALL_BRICKS, "met_brick": False}
# What differs from BEFORE, the action, and what the step then changes or returns.
CASES = {
    "free flight": ({}, STAY, {"x": 5, "y": 6}),
    "left": ({}, LEFT, {"x": 5, "y": 6, "paddle_x": 3}),
    "right": ({}, RIGHT, {"x": 5, "y": 6, "paddle_x": 5}),
    "paddle at the left wall": ({"paddle_x": 0}, LEFT, {"x": 5, "y": 6}),
    "paddle at the right wall": ({"paddle_x": 9}, RIGHT, {"x": 5, "y": 6}),
    "wall": ({"x": 9}, STAY, {"y": 6, "dx": -1}),
    "ceiling": ({"y": 0, "dy": -1}, STAY, {"x": 5, "dy": 1}),
    "top corner": ({"x": 0, "y": 0, "dx": -1, "dy": -1}, STAY, {"dx": 1, "dy": 1}),
    "brick": (
        {"y": 4, "dy": -1},
        STAY,
        {"x": 5, "dy": 1, "bricks": ALL_BRICKS - ROW_3_COLUMN_5, "met_brick": True, "reward": 1},
    ),
    "second brick in a row": ({"y": 4, "dy": -1, "met_brick": True}, STAY, {"x": 5, "y": 3}),
    "gap": ({"y": 4, "dy": -1, "bricks": 1, "met_brick": True}, STAY, {"x": 5, "y": 3, "met_brick": False}),
    "last brick": (
        {"y": 4, "dy": -1, "bricks": ROW_3_COLUMN_5},
        STAY,
        {"x": 5, "dy": 1, "bricks": 0, "met_brick": True, "reward": 1},
    ),
    "top of the paddle": ({"y": 8}, STAY, {"x": 5, "dy": -1}),
    "corner of the paddle": ({"y": 8}, RIGHT, {"x": 5, "paddle_x": 5, "dx": -1, "dy": -1}),
    "paddle and wall": ({"x": 9, "y": 8, "paddle_x": 9}, STAY, {"dx": -1, "dy": -1}),
    "new bricks": ({"y": 8, "bricks": 0}, STAY, {"x": 5, "dy": -1, "bricks": ALL_BRICKS}),
    "miss": ({"y": 8}, LEFT, {"x": 5, "y": 9, "paddle_x": 3, "terminated": True}),
}


def batch(rows):
    return State(**{name: tf.constant([(BEFORE | row)[name] for row in rows]) for name in BEFORE}, last_action=STAY)


class BreakoutTest(modes.TestCase):
    @modes.all_modes
    def test_worked_steps(self, mode):
        rows, actions, _ = zip(*CASES.values(), strict=True)
        state, reward, terminated = mode(Breakout(0.0).step)(batch(rows), tf.constant(actions), SEED)
        results = state._asdict() | {"reward": reward, "terminated": terminated}
        for index, (case, (row, action, changes)) in enumerate(CASES.items()):
            before = BEFORE | row
            usual = {"trail": 10 * before["y"] + before["x"], "last_action": action, "reward": 0, "terminated": False}
            actual = {name: value.numpy()[index] for name, value in results.items()}
            self.assertEqual(actual, before | usual | changes, case)

    @modes.all_modes
    def test_draws_paddle_ball_trail_and_bricks(self, mode):
        state = batch([{"paddle_x": 7, "x": 2, "y": 6, "trail": 51, "bricks": 1 + ROW_3_COLUMN_5}])
        lit = np.argwhere(mode(Breakout().observe)(state)[0])
        self.assertAllEqual(lit, [[1, 0, 3], [3, 5, 3], [5, 1, 2], [6, 2, 1], [9, 7, 0]])

    def test_starts_from_either_side_towards_the_middle(self):
        starts, counts = np.unique(np.transpose(list(Breakout().reset(2000, SEED))), axis=0, return_counts=True)
        self.assertAllEqual(
            starts, [[4, 0, 3, 1, 1, 30, ALL_BRICKS, 0, STAY], [4, 9, 3, -1, 1, 39, ALL_BRICKS, 0, STAY]]
        )
        self.assertAllClose(counts, [1000, 1000], atol=80)

    def test_one_action_in_ten_repeats_the_last_one_played(self):
        env = registry.make("xla/MinAtar-Breakout").as_tf_environment(10_000, seed=0)
        env.reset()
        env.step(tf.fill([10_000], LEFT))
        paddle_row = env.step(tf.fill([10_000], RIGHT)).observation.numpy()[:, 9, :, 0]
        # Column 2: left sticks. Column 4: left and then right, or staying sticks twice. Column 5: it sticks once.
        self.assertAllClose(paddle_row.mean(axis=0)[2:6], [0.09, 0, 0.82, 0.09], atol=0.012)

    def test_has_the_specs_of_minatars_game(self):
        task = Breakout()
        self.assertEqual((task.observation_spec.shape, task.observation_spec.dtype), ([10, 10, 4], tf.bool))
        self.assertEqual((task.action_spec.dtype, task.action_spec.minimum, task.action_spec.maximum), (tf.int64, 0, 2))

    def test_refuses_a_probability_above_one(self):
        with self.assertRaisesRegex(ConfigError, "sticky_action_probability"):
            Breakout(1.5)
