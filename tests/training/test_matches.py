"""Matches and opponents, with scripted policies whose results are known."""

import numpy as np
from tf_agents.policies import py_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, time_step_spec

from tests import modes
from tests.environments.games import solver
from tests.environments.games.small_games import Coins, Gifts, Kalah, TicTacToe
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ConfigError, EnvironmentFault
from tfq_policies.training import self_play


class Scripted(py_policy.PyPolicy):
    def __init__(self, batch, choose):
        specs = map(tensor_spec.to_nest_array_spec, (batch.observation_spec, batch.action_spec))
        super().__init__(time_step_spec(next(specs)), next(specs))
        self._choose = choose

    def _action(self, time_step, policy_state):
        seen = time_step.observation
        return PolicyStep(np.array(list(map(self._choose, seen["observation"], seen["action_mask"], strict=True))))


def perfect(game):
    moves = {
        game.seen(position, position[0])["observation"].astype(int).tobytes(): max(values, key=values.get)
        for position, values in solver.solve(game).items()
    }
    return lambda view, mask: moves[view.astype(int).tobytes()]


def first_legal(view, mask):
    return mask.argmax()


def match(source, choose, opponent=None, games=20, seed=0, max_moves=100):
    batch = open_batch(source)
    opponent = Scripted(batch, opponent) if callable(opponent) else opponent
    return self_play.match(Scripted(batch, choose), batch, opponent, games, seed, max_moves)


class MatchTest(modes.TestCase):
    def test_perfect_play_never_loses_and_takes_each_seat_in_turn(self):
        result = match("pettingzoo/tictactoe_v3", perfect(TicTacToe()), games=202)
        self.assertEqual(result.seats, (0, 1) * 101)
        self.assertEqual((result.losses, result.wins + result.draws), (0, 202))
        self.assertGreater(result.tally(0)["wins"], result.tally(1)["wins"])
        self.assertAllClose([result.mean, result.score], [result.wins / 202, (1 + result.mean) / 2])

    def test_a_seat_that_wins_by_force_wins_every_game(self):
        self.assertEqual(match(Kalah, perfect(Kalah())).tally(0), {"wins": 10, "draws": 0, "losses": 0})

    def test_the_opponent_takes_every_other_seat(self):
        # The opening's one random move aside, only the opponents give gifts: 6 to the policy and 3 to each other.
        result = match(Gifts, lambda view, mask: 0, lambda view, mask: 1, games=9)
        self.assertAllInSet(result.returns, [4, 5, 6])
        self.assertEqual((result.seats, result.lengths), ((0, 1, 2) * 3, (6,) * 9))

    def test_two_fixed_policies_do_not_repeat_one_game(self):
        self.assertGreater(len(set(match(TicTacToe, first_legal, "self", games=40).lengths)), 2)

    def test_a_seed_repeats_the_match(self):
        first, again, other = (match(Coins, first_legal, seed=seed).returns for seed in (1, 1, 2))
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_a_game_that_is_cut_short_counts_as_it_stands(self):
        result = match(TicTacToe, first_legal, max_moves=4)
        self.assertEqual((result.cut_short, result.draws, set(result.lengths)), (20, 20, {4}))

    def test_an_illegal_move_is_a_fault(self):
        with self.assertRaisesRegex(EnvironmentFault, r"0 was played where \[1, "):
            match(TicTacToe, lambda view, mask: 0)


class MctsTest(modes.TestCase):
    def test_follows_a_pettingzoo_game_and_draws_with_perfect_play(self):
        self.assertEqual(match("pettingzoo/tictactoe_v3", perfect(TicTacToe()), "mcts:5000", games=6).draws, 6)

    def test_beats_a_naive_player(self):
        for source in ("pettingzoo/connect_four_v3", "open_spiel/connect_four"):
            self.assertEqual(match(source, first_legal, "mcts:300", games=4).losses, 4)

    def test_refusals_name_their_cause(self):
        for source, opponent, words in (
            (Coins, "mcts", "one of its games or PettingZoo's tic-tac-toe"),
            ("open_spiel/kuhn_poker", "mcts:10", "would see what kuhn_poker hides"),
            (Coins, "mcts:0", "must be random, self, mcts:N.*'mcts:0'"),
            (Coins, "no/such/run", "must be random.*no/such/run"),
        ):
            with self.subTest(opponent), self.assertRaisesRegex(ConfigError, words):
                match(source, first_legal, opponent)
