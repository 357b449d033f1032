"""The `sc2` module against real pysc2, whose mock environment stands in for the game."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from pysc2.env import environment, mock_sc2_env, sc2_env
from pysc2.lib import actions, features, point
from pysc2.tests import dummy_observation
from tf_agents.specs import array_spec
from tf_agents.trajectories import StepType, time_step_spec

import tfq_policies as tfq
from tests import modes
from tests.policies.fixtures import step_of
from tfq_policies import sc2
from tfq_policies.errors import SpecError

FORMAT = features.AgentInterfaceFormat(features.Dimensions(screen=(12, 8), minimap=(4, 6)), hide_specific_actions=False)
FEW = {"screen": ["player_relative", "unit_hit_points"], "minimap": ["camera"]}


class Game(mock_sc2_env.SC2TestEnv):
    """Also hands each call to `Features.transform_action`, as the real environment does."""

    def __init__(self):
        super().__init__(agent_interface_format=FORMAT)
        self.features, self.sent = features.Features(FORMAT), []
        self.response = dummy_observation.Builder(self.observation_spec()[0]).build()

    def step(self, calls, step_mul=None):
        if calls[0] is not None:
            self.sent.append(self.features.transform_action(self.response.observation, calls[0]))
        return super().step(calls)

    def offer(self, rng):
        """Returns a proto and its observation, in which a random third of the abilities are available."""
        unit = dummy_observation.Unit(48, 1, 45)
        builder = dummy_observation.Builder(self.observation_spec()[0]).multi_select([unit, unit])
        response = builder.player_common(army_count=1, idle_worker_count=1, warp_gate_count=1, larva_count=1).build()
        if panel := rng.choice(["", "cargo", "production"]):
            getattr(response.observation.ui_data, panel).SetInParent()
        for function in actions.FUNCTIONS:
            if function.ability_id and rng.random() < 1 / 3:
                has_point = function.function_type in actions.POINT_REQUIRED_FUNCS[True]
                response.observation.abilities.add(ability_id=function.ability_id, requires_point=has_point)
        return response.observation, self.features.transform_obs(response)


def interface_of(game, **entries):
    return sc2.Interface(game.observation_spec(), game.action_spec(), **entries)


class InterfaceTest(modes.TestCase):
    def test_the_table_is_pysc2s(self):
        table = sc2.function_table(Game().action_spec())
        self.assertEqual((len(table.arguments), len(table.argument_names)), (573, 13))
        self.assertEqual(table.spatial, {"screen": (8, 12), "minimap": (6, 4), "screen2": (8, 12)})
        self.assertEqual(table.arguments[actions.FUNCTIONS.select_rect.id], ("select_add", "screen", "screen2"))

    def test_a_click_lands_on_the_pixel_that_was_seen(self):
        game = Game()
        interface, seen = interface_of(game), game.reset()[0].observation
        seen.feature_screen.player_relative[2, 11] = features.PlayerRelative.ENEMY
        observation = interface.observation(seen)
        self.assertAllEqual(np.flatnonzero(observation["available_actions"]), sorted(seen.available_actions))
        place = interface.function_table.to_argument("screen", observation["screen"]["player_relative"].argmax())
        game.step([interface.function_call({"function": 2, "select_point_act": 0, "screen": place})])
        clicked = game.sent[0].action_feature_layer.unit_selection_point.selection_screen_coord
        self.assertEqual((clicked.x, clicked.y), (11, 2))

    def test_values_beyond_pysc2s_scales_do_not_wrap(self):
        game = Game()
        seen = game.reset()[0].observation
        seen.feature_screen.unit_hit_points[0, :2] = 2500, 100_000
        seen.feature_screen.unit_type[0, :2] = 1961, 2005
        screen = interface_of(game).observation(seen)["screen"]
        self.assertAllEqual(screen["unit_hit_points"][0, :2], [2500, 32767])
        self.assertAllEqual(screen["unit_type"][0, :2], [1961, features.SCREEN_FEATURES.unit_type.scale])

    def test_ten_thousand_exploring_actions_are_accepted(self):
        game, rng, called = Game(), np.random.default_rng(0), set()
        interface = interface_of(game)
        network = sc2.QNetwork(interface.observation_spec, interface.action_spec, dueling=True)
        policy = tfq.MixedQPolicy(time_step_spec(interface.observation_spec), interface.action_spec, network)
        explorers = [tfq.EpsilonGreedyPolicy(policy, 0.9), tfq.BoltzmannPolicy(policy, 5.0)]
        for turn in range(40):
            proto, seen = game.offer(rng)
            batch = tf.nest.map_structure(lambda leaf: np.stack([leaf] * 250), interface.observation(seen))
            drawn = explorers[turn % 2].action(step_of(batch, [250]), (), tf.constant([turn, 0])).action
            for row in zip(*(leaf.numpy() for leaf in drawn.values()), strict=True):
                call = interface.function_call(dict(zip(drawn, row, strict=True)))
                self.assertIn(call.function, seen.available_actions.tolist())
                for kind, values in zip(
                    game.action_spec()[0].functions[call.function].args, call.arguments, strict=True
                ):
                    self.assertTrue(all(0 <= value < size for value, size in zip(values, kind.sizes, strict=True)))
                game.features.transform_action(proto, call)
                called.add(int(call.function))
        self.assertLen(called, 573)

    @parameterized.parameters(
        ({"function": 1, "minimap": [4, 0]}, r"'minimap' is \[4, 0\].*\[3, 5\]"),
        ({"function": 1, "minimap": [0.5, 0]}, "whole numbers"),
        ({"function": 1, "minimap": [[0, 0]]}, r"'minimap' has shape \(1, 2\).*\(2,\)"),
        ({"function": 1}, "needs the entry 'minimap'"),
        ({"function": 573}, "0 to 572"),
        ({"function": -1}, "0 to 572"),
    )
    def test_refuses_a_bad_action(self, action, message):
        self.assertRaisesRegex(SpecError, message, interface_of(Game()).function_call, action)

    def test_refuses_what_it_cannot_represent(self):
        self.assertRaisesRegex(SpecError, "layers.*'hight'", interface_of, Game(), screen=["hight"])
        self.assertRaisesRegex(SpecError, "fixed shape", interface_of, Game(), structured=["multi_select"])
        players = [sc2_env.Agent(sc2_env.Race.terran)] * 2
        game = mock_sc2_env.SC2TestEnv(agent_interface_format=FORMAT, players=players)
        self.assertRaisesRegex(SpecError, "2 agents", sc2.Environment, game)
        raw = features.Features(
            features.AgentInterfaceFormat(
                use_raw_actions=True, use_raw_units=True, action_space=actions.ActionSpace.RAW, raw_resolution=8
            ),
            map_size=point.Point(8, 8),
        )
        self.assertRaisesRegex(SpecError, "Raw", sc2.function_table, raw.action_spec())


class EnvironmentTest(modes.TestCase):
    def test_alternatives_add_up_to_one_call(self):
        game = Game()
        env = sc2.Environment(game, alternatives=True)
        step, table = env.reset(), env.function_table
        self.assertEqual((step.step_type, step.discount), (StepType.FIRST, 1))
        self.assertRaisesRegex(SpecError, "'function' is next", env.step, 0)
        for name, value in {"function": 3, "select_add": 1, "screen": [1, 2], "screen2": [11, 7]}.items():
            self.assertTrue(array_spec.check_arrays_nest(step, env.time_step_spec()))
            self.assertEqual([entry for entry, is_next in step.observation["action_mask"].items() if is_next], [name])
            self.assertEmpty(game.sent)
            step = env.step(table.encode(name, value).numpy())
        wanted = actions.FUNCTIONS.select_rect("add", (1, 2), (11, 7))
        self.assertEqual(game.sent, [game.features.transform_action(game.response.observation, wanted)])
        self.assertEqual(step.observation["observation"]["previous_function"], -1)

    @parameterized.parameters(
        ("MoveToBeacon", None, 1912, 1),
        ("DefeatRoaches", None, 1920, 1),
        ("DefeatRoaches", None, 800, 0),
        ("Simple64", None, 20_000, 0),
        ("Simple64", 20_000, 20_000, 1),
    )
    def test_a_maps_clock_truncates(self, map_name, time_limit, game_loop, discount):
        game = Game()
        game.map_name, game.episode_length = map_name, 1
        game.next_timestep[0].observation["game_loop"][0] = game_loop
        env = sc2.Environment(game, time_limit=time_limit, **FEW)
        env.reset()
        step = env.step({"function": 0})
        self.assertEqual((step.step_type, step.discount), (StepType.LAST, discount))

    def test_pysc2s_own_limit_truncates(self):
        game = Game()
        env = sc2.Environment(game, **FEW)
        env.reset()
        # As SC2Env ends an episode at game_steps_per_episode.
        game.next_timestep[0] = game.next_timestep[0]._replace(step_type=environment.StepType.LAST, discount=1.0)
        step = env.step({"function": 0})
        self.assertEqual((step.step_type, step.discount), (StepType.LAST, 1))

    def test_trains_and_exports(self):
        games = []

        def make():
            games.append(Game())
            return sc2.Environment(games[-1], alternatives=True, **FEW)

        settings = {"steps": 60, "learning_starts": 40, "batch_size": 4, "replay_capacity": 64, "eval_steps": 0}
        settings |= {"num_envs": 1, "steps_per_round": 4, "updates_per_round": 1}
        result = tfq.train(make, out=self.get_temp_dir(), network="tfq_policies.sc2:QNetwork", xla=False, **settings)
        self.assertGreater(len(games[0].sent), 15)
        for policy in (result.policy, result.folder):
            tfq.evaluate(policy, make, episodes=1)
        self.assertLen(games[-1].sent, 10)
        self.assertEqual(games[-1].sent, games[-2].sent)
