"""Self-play from end to end: the values that it learns, its matches, and its run folder."""

import contextlib
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfq_policies
from tests import modes
from tests.distributed.test_actors import LocalPool
from tests.environments.games import solver
from tests.environments.games.small_games import Bluff, Coins, Gifts
from tfq_policies.distributed import actor_pool
from tfq_policies.distributed.central_learner import ActorTask
from tfq_policies.errors import ConfigError
from tfq_policies.runs.config import Config
from tfq_policies.training import game_defaults

QUICK = {"num_envs": 16, "hidden": (32,), "batch_size": 64, "steps_per_round": 128, "updates_per_round": 32}
QUICK |= {"learning_rate": (1e-2, 0, 6_000), "steps": 6_000, "eval_steps": 0, "xla": False}


def served(folder, game, positions):
    """Returns what the SavedModel makes of the game's own observations."""
    signature = (model := tf.saved_model.load(str(folder / "policy"))).signatures["serving_default"]
    inputs, specs = solver.observations(game, positions), signature.structured_input_signature[1]
    outputs = signature(**{name: tf.cast(inputs[name], spec.dtype) for name, spec in specs.items()})
    del model
    return outputs["q_values"].numpy()


class ValuesTest(modes.TestCase):
    def learned(self, game, positions, **settings):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory())) / "run"
        tfq_policies.train(game, out=folder, **QUICK | settings)
        return served(folder, game, positions)

    @parameterized.named_parameters(
        ("traces", {"n_step": 4, "xla": True}),
        ("one_step", {"n_step": 1, "double": False}),
        ("c51", {"n_step": 4, "head": "c51", "v_min": -1.0, "v_max": 1.4}),
        ("quantiles", {"n_step": 4, "head": "qr", "quantiles": 4}),
    )
    def test_are_the_minimax_values_of_a_game_with_extra_turns(self, settings):
        solution = solver.solve(Coins(), gamma=0.9)
        learned = self.learned(Coins(), list(solution), gamma=0.9, **settings)
        for row, values in zip(learned, solution.values(), strict=True):
            self.assertAllClose(row[list(values)], list(values.values()), atol=0.03)

    def test_each_of_three_seats_is_credited_with_what_the_others_give_it(self):
        # With every move random, a seat expects 1 from the seat before it and a half from the one after it.
        learned = self.learned(Gifts(), [(0, 3), (1, 4), (2, 5)], gamma=1.0, epsilon=1.0)
        self.assertAllClose(learned, np.repeat([[1.5], [0.5], [0]], 2, axis=1), atol=0.15)

    def test_a_hidden_coin_still_counts_for_the_seat_that_saw_it(self):
        # Negamax would give both bets the same value, since the opponent's view of them is the same.
        learned = self.learned(Bluff(), [(0, 1, False), (0, -1, False)], gamma=1.0, epsilon=1.0)
        self.assertAllClose(learned, [[-1, 1.5], [-1, -0.5]], atol=0.2)


class RunTest(modes.TestCase):
    def test_is_chosen_by_matches_and_resumes(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory())) / "run"
        settings = QUICK | {"eval_steps": 2_000, "eval_episodes": 40}
        tfq_policies.train(Coins, out=folder, **settings | {"steps": 2_000})
        result = tfq_policies.train(Coins, out=folder, resume=True, steps=6_000)
        rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        figures = [row["eval_figures"] for row in rows if "eval_figures" in row]
        self.assertLen(figures, 3)
        for name, games in (("random", 10), ("snapshots", 30)):
            self.assertEqual(sum(figures[-1][f"{name}_{key}"] for key in ("wins", "draws", "losses")), games)
        solution = solver.solve(Coins(), gamma=0.99)
        moves = solver.moves_of(result.policy, Coins(), list(solution))
        for position, values in solution.items():
            self.assertAllClose(values[moves[position]], max(values.values()), atol=0.02)
        match = tfq_policies.evaluate(folder, Coins, episodes=40)
        self.assertGreater(match.wins, 2 * match.losses)

    @parameterized.parameters(Coins, Gifts)
    def test_actors_collect_it(self, game):
        self.enter_context(mock.patch.object(actor_pool, "connected", lambda *_: contextlib.nullcontext()))
        self.enter_context(mock.patch.object(actor_pool, "ActorPool", LocalPool))
        config = Config(**QUICK | {"learning_starts": 6_000})
        task = ActorTask(game, config, self.enter_context(contextlib.ExitStack()), 2, None, print)
        loop = task.start(is_resumed=False)
        while loop.run(500) < 500:
            pass
        discounts = task.learner.updater.replay.sample(200, 2, tf.constant([0, 0], tf.int64))[0].discount
        self.assertEqual(set(np.unique(discounts)), {-1, 0, 1} if game is Coins else {0, 1})


class DefaultsTest(modes.TestCase):
    def config(self, env, **settings):
        return game_defaults.for_id(Config(**settings), env)

    def test_follow_the_size_of_the_game(self):
        small, large = map(self.config, ("open_spiel/tic_tac_toe", "open_spiel/connect_four"))
        self.assertGreater(large.steps, 10 * small.steps)
        self.assertEqual((bool(small.conv), bool(large.conv)), (False, True))

    def test_keep_what_the_user_set_even_to_the_usual_default(self):
        given = {"steps": 100_000, "eval_episodes": 20, "num_envs": 3, "hidden": (7,), "epsilon": 0.25}
        config = self.config("open_spiel/connect_four", **given)
        self.assertEqual({key: getattr(config, key) for key in given}, given)

    def test_refuse_what_would_mix_the_two_seats(self):
        for setting in ({"lstm_size": 4}, {"frame_stack": 2}, {"novelty": 0.1}):
            with self.assertRaisesRegex(ConfigError, "takes no lstm_size"):
                self.config("open_spiel/tic_tac_toe", **setting)
