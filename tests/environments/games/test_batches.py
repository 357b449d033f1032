"""Games as batches: whose view and reward each row shows, and what is refused."""

import gymnasium
import numpy as np
import pettingzoo
import pyspiel
import tensorflow as tf
from absl.testing import parameterized

from tests import modes
from tests.environments.games.small_games import Bluff, Coins, Gifts, Kalah, TicTacToe
from tfq_policies import MoverFirst
from tfq_policies.environments.base import FIRST, IDLE, LAST, MID
from tfq_policies.environments.games.batches import NegamaxBatch, SeatBatch
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import EnvironmentFault, SpecError


def steps_of(source, moves):
    """Plays one game, and returns each field of its time steps, `[steps, rows, ...]`."""
    batch = open_batch(source, 1, seed=0)
    steps = [batch.reset(), *(batch.step([np.full(batch.size, move)]) for move in moves)]
    return [np.array(field) for field in zip(*steps, strict=True)]


class Limited(Coins):
    move_limit = 5
    worth = Coins.worth + (0.1,) * 3


class Absolute(Kalah):
    """Every seat sees the board from seat 0's side."""

    def observe(self, agent):
        return super().observe(agent) | {"observation": np.array(self.position[1], np.float32)}


class OneForAWin(TicTacToe):
    def after(self, position, action):
        position, rewards = super().after(position, action)
        return position, (np.add(rewards, 1) / 2 if not self.legal(position) else rewards)


class Impartial(Coins):
    """Either seat can be to move in the same view."""

    free_action = 2


class Together(Impartial):
    def after(self, position, action):
        position, rewards = super().after(position, action)
        return position, (rewards[0], rewards[0])


class MaskInInfo(Coins):
    def observation_space(self, agent):
        return self.spaces["observation"]

    def observe(self, agent):
        seen = super().observe(agent)
        self.infos[agent] = {"action_mask": seen["action_mask"]}
        return seen["observation"]


class Knockout(Gifts):
    """Seat 1 is out after its first move, and the game skips it."""

    def _enter(self, position, rewards):
        super()._enter((2, 5) if position == (1, 4) else position, rewards)
        if position[1] == 2:
            self.terminations["seat_1"] = True
            self._deads_step_first()

    def _accumulate_rewards(self):
        self.rewards = {agent: self.rewards[agent] for agent in self.agents}
        super()._accumulate_rewards()


class TraitsTest(modes.TestCase):
    @parameterized.parameters(
        (Impartial, "negamax"),
        (Kalah, "negamax"),
        (OneForAWin, "negamax"),
        (Absolute, "negamax", "needs_seat"),
        (Bluff,),
        (Gifts,),
        (Together, "is_shared", "needs_seat"),
        ("pettingzoo/connect_four_v3", "negamax"),
        ("open_spiel/connect_four", "negamax"),
        ("open_spiel/breakthrough(rows=5,columns=4)", "negamax", "needs_seat"),
        ("open_spiel/kuhn_poker",),
        ("open_spiel/tiny_hanabi", "is_shared"),
    )
    def test_are_found_unaided(self, source, *expected):
        batch = open_batch(source)
        found = [name for name in ("negamax", "is_shared", "needs_seat") if getattr(batch.traits, name)]
        self.assertEqual(found, list(expected))
        self.assertIsInstance(batch, NegamaxBatch if "negamax" in expected else SeatBatch)

    def test_a_common_board_is_shown_as_its_mover_sees_it(self):
        batch = open_batch("open_spiel/tic_tac_toe")
        axis, *planes = batch.traits.seat_planes
        batch.reset()
        boards = np.concatenate([batch.step([np.array([move])])[-1] for move in (4, 0, 8)])
        shown = MoverFirst(axis, planes)(tf.constant(boards)).numpy().reshape(3, 3, 9)
        mine, theirs = ([np.flatnonzero(board).tolist() for board in shown[:, plane]] for plane in planes)
        self.assertEqual((mine, theirs), ([[], [4], [0]], [[4], [0], [4, 8]]))
        for game in ("pettingzoo/tictactoe_v3", "open_spiel/othello"):
            self.assertIsNone(open_batch(game).traits.seat_planes)

    def test_can_be_declared(self):
        game = Coins()
        game.metadata["self_play"] = {"negamax": False, "needs_seat": True}
        self.assertEqual(open_batch(game).traits[:2], (False, True))
        game.metadata["self_play"] = {"zero_sum": True}
        with self.assertRaisesRegex(EnvironmentFault, "takes 'negamax' and 'needs_seat'.*zero_sum"):
            open_batch(game)

    def test_a_wrong_guess_is_a_fault_and_not_a_wrong_value(self):
        class Rare(Coins):
            worth = (0.1,) * 20

            def after(self, position, action):
                after, rewards = super().after(position, action)
                return after, (5, 5) if self.moves == 20 else rewards

        with self.assertRaisesRegex(EnvironmentFault, "summed to 0 in random play, but to 10"):
            steps_of(Rare, [0] * 20)


class NegamaxRowsTest(modes.TestCase):
    @parameterized.parameters(Coins, MaskInInfo)
    def test_the_sign_changes_only_when_the_turn_passes(self, source):
        types, rewards, discounts, masks, views = (field[:, 0] for field in steps_of(source, [0, 1, 0, 1, 0]))
        self.assertAllEqual(types, [FIRST, MID, MID, MID, LAST, FIRST])
        self.assertAllClose(rewards, [0, 0.2, 0.1, 0.4, 0.3, 0])
        self.assertAllEqual(discounts, [1, -1, 1, -1, 0, 1])
        self.assertAllEqual(views[:4].argmax(axis=1), [0, 1, 3, 4])
        self.assertAllEqual(masks[3], [True, True, False])

    def test_a_time_limit_bootstraps_from_the_next_mover(self):
        types, _, discounts, masks, views = (field[-1, 0] for field in steps_of(Limited, [0] * 5))
        self.assertEqual((types, discounts, views.argmax(), masks.all()), (LAST, -1, 5, True))

    def test_one_for_a_win_and_nothing_for_a_loss_are_opposed(self):
        self.assertAllClose(steps_of(OneForAWin, [0, 3, 1, 4, 2])[1][:, 0], [0, 0, 0, 0, 0, 0.5])

    def test_a_view_that_is_no_ones_own_names_the_seat(self):
        *_, seats, views = steps_of(Absolute, [0, 1])
        self.assertAllEqual(seats[:, 0], [0, 0, 1])
        self.assertAllEqual(views[1, 0], [0, 4, 4, 1, 3, 3, 3, 0])

    def test_open_spiel_shows_its_own_tensor_and_legal_moves(self):
        moves, state = [0, 6, 2, 7, 1], pyspiel.load_game("dots_and_boxes").new_initial_state()
        _, _, discounts, masks, views = (field[:, 0] for field in steps_of("open_spiel/dots_and_boxes", moves))
        self.assertAllEqual(discounts, [1, -1, -1, -1, 1, -1])
        for move, mask, view in zip(moves, masks, views, strict=False):
            self.assertAllEqual(view.ravel(), state.observation_tensor())
            self.assertAllEqual(mask, state.legal_actions_mask())
            state.apply_action(move)


class SeatRowsTest(modes.TestCase):
    def test_a_seat_gets_what_arrived_while_others_moved(self):
        types, rewards, discounts, *_ = steps_of(Gifts, [1, 1, 0, 1, 0, 1, 0])
        self.assertAllEqual(types[:, 0], [FIRST, IDLE, IDLE, MID, IDLE, IDLE, LAST, FIRST])
        self.assertAllEqual(types[:, 2], [IDLE, IDLE, FIRST, IDLE, IDLE, MID, LAST, IDLE])
        # What a seat got before its first move is owed to none of its moves.
        self.assertAllEqual(rewards[3:], [[1, 0, 0], [0, 2, 0], [0, 0, 1], [2, 1, 0], [0, 0, 0]])
        self.assertAllEqual(discounts[6], [0, 0, 0])

    def test_a_seat_that_never_moved_has_no_episode(self):
        self.assertAllEqual(steps_of(Bluff, [0])[0], [[FIRST, IDLE], [LAST, IDLE]])

    def test_the_game_goes_on_without_a_seat_that_is_out(self):
        types = steps_of(Knockout, [0] * 5)[0]
        self.assertAllEqual(types[:, 1], [IDLE, FIRST, IDLE, IDLE, IDLE, LAST])
        self.assertAllEqual(types[-1], [LAST] * 3)

    def test_a_seed_repeats_the_deals(self):
        first, again, other = (open_batch("open_spiel/leduc_poker", 8, seed).reset()[-1] for seed in (1, 1, 2))
        self.assertAllEqual(first, again)
        self.assertNotAllEqual(first, other)


class SourcesTest(modes.TestCase):
    @parameterized.parameters(
        "pettingzoo/tictactoe_v3",
        "pettingzoo/classic/tictactoe-v3",
        "pettingzoo/tictactoe",
        "tests.environments.games.small_games:TicTacToe",
    )
    def test_ids(self, source):
        self.assertEqual(open_batch(source, 2).reset()[-1].shape, (2, 3, 3, 2))

    def test_a_ready_game_is_copied_and_left_alone(self):
        game = pettingzoo.make("aec", "classic/tictactoe_v3")
        game.reset()
        batch = open_batch(game, 3)
        batch.reset()
        self.assertAllEqual(batch.step([np.arange(3)])[3].argmin(axis=1), [0, 1, 2])
        self.assertFalse(game.observe("player_1")["observation"].any())

    def test_refusals_name_their_cause(self):
        shared, unequal, continuous = Coins(), Coins(), Coins()
        unequal.action_space = lambda agent: gymnasium.spaces.Discrete(3 + (agent == "seat_1"))
        continuous.action_space = lambda agent: gymnasium.spaces.Box(0, 1)
        for source, error, words in (
            ("pettingzoo/rps_v2", SpecError, "rps_v2 has simultaneous moves"),
            (pettingzoo.make("parallel", "classic/rps_v2"), SpecError, "rps_v2 has simultaneous moves"),
            ("open_spiel/goofspiel", SpecError, "goofspiel has simultaneous moves"),
            ("pettingzoo/tictacto", EnvironmentFault, "Did you mean tictactoe"),
            ("open_spiel/conect_four", EnvironmentFault, "Did you mean connect_four"),
            (unequal, SpecError, r"same action_space.*'seat_1' has Discrete\(4\)"),
            (continuous, SpecError, "Discrete action space"),
            (lambda: shared, EnvironmentFault, "a new environment on each call"),
        ):
            with self.subTest(words), self.assertRaisesRegex(error, words):
                open_batch(source, 2)
