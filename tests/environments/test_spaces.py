import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from tf_agents.networks.q_network import QNetwork
from tf_agents.specs import array_spec, tensor_spec

from tests import modes
from tests.environments.fakes import Fixed
from tfq_policies import from_gymnasium
from tfq_policies.core.specs import Kind, kind_of
from tfq_policies.errors import EnvironmentFault, SpecError

SPACES = {
    "box": Box(-1, 1, (2, 3)),
    "unbounded_float64": Box(-np.inf, np.inf, (2,), np.float64),
    "uneven_float64": Box(np.array([-0.1, 0.0]), np.array([0.1, 0.7]), dtype=np.float64),
    "scalar_box": Box(0, 1, ()),
    "integer_box": Box(-3, 4, (2,), np.int16),
    "image": Box(0, 255, (4, 4, 3), np.uint8),
    "shifted_discrete": Discrete(3, start=-1),
    "multi_discrete": MultiDiscrete([2, 5], start=[1, -2]),
    "multi_binary": MultiBinary([2, 2]),
    "nest": Dict(z=Discrete(4), a=Tuple([Box(0, 1, (2,)), Dict(bits=MultiBinary(3))])),
}
every_space = parameterized.named_parameters(SPACES.items())


class SpacesTest(modes.TestCase):
    @every_space
    def test_observations_keep_their_values_and_fit_the_spec(self, space):
        space.seed(0)
        sample = space.sample()
        env = from_gymnasium(Fixed(space, sample))
        time_step = env.reset()
        self.assertTrue(array_spec.check_arrays_nest(time_step, env.time_step_spec()))
        tf.nest.map_structure(self.assertAllClose, time_step.observation, sample, check_types=False)

    @every_space
    def test_the_extreme_actions_of_the_spec_lie_in_the_space(self, space):
        inner = Fixed(action_space=space)
        env = from_gymnasium(inner)
        env.reset()
        for pick in (lambda spec: spec.minimum, lambda spec: spec.maximum):
            action = tf.nest.map_structure(
                lambda spec, pick=pick: np.broadcast_to(pick(spec), spec.shape), env.action_spec()
            )
            env.step(action)
            self.assertIn(inner.action, space)
            tf.nest.map_structure(self.assertAllClose, inner.action, action)

    def test_a_discrete_space_keeps_its_start(self):
        spec = from_gymnasium(Fixed(action_space=Discrete(3, start=-1))).action_spec()
        self.assertEqual((spec.shape, spec.minimum, spec.maximum), ((), -1, 1))

    @parameterized.parameters(
        ("image", Kind.PIXELS, np.uint8),
        ("shifted_discrete", Kind.CATEGORICAL, np.int64),
        ("multi_discrete", Kind.CATEGORICAL, np.int64),
        ("integer_box", Kind.NUMERIC, np.int16),
        ("unbounded_float64", Kind.NUMERIC, np.float32),
    )
    def test_specs_tell_networks_how_to_read_them(self, name, kind, dtype):
        spec = from_gymnasium(Fixed(SPACES[name])).observation_spec()
        self.assertEqual((kind_of(spec), spec.dtype), (kind, dtype))

    def test_a_stock_network_builds_on_an_image(self):
        env = from_gymnasium(Fixed(SPACES["image"]))
        observation_spec, action_spec = tensor_spec.from_spec((env.observation_spec(), env.action_spec()))
        self.assertEqual(QNetwork(observation_spec, action_spec).create_variables().shape, [2])

    def test_names_an_unsupported_space(self):
        with self.assertRaisesRegex(SpecError, "'observation/note' is Text"):
            from_gymnasium(Fixed(Dict(note=Text(5))))
        with self.assertRaisesRegex(SpecError, "'action' is Text"):
            from_gymnasium(Fixed(action_space=Text(5)))

    @parameterized.named_parameters(
        ("float64", Box(0, 1, (2,)), np.array([0.5, 0.25]), [0.5, 0.25]),
        ("list", Box(0, 1, (2,)), [0.5, 1], [0.5, 1]),
        ("tuple", Box(0, 1, (2,)), (0.5, 1), [0.5, 1]),
        ("transposed", Box(0, 9, (2, 2)), np.array([[1, 2], [3, 4]], np.float32).T, [[1, 3], [2, 4]]),
        ("python_float", Box(0, 1, ()), 0.5, 0.5),
        ("bare_number", Box(0, 1, (1,)), 0.5, [0.5]),
        ("boxed_number", Discrete(4), np.array([3]), 3),
        ("whole_float", Discrete(4), 3.0, 3),
        ("booleans", MultiBinary(2), [True, False], [1, 0]),
        ("boolean_box", Box(0, 1, (2,), bool), [1, 0], [True, False]),
    )
    def test_takes_observations_as_environments_give_them(self, space, given, expected):
        env = from_gymnasium(Fixed(space, given))
        observation = env.reset().observation
        self.assertEqual((observation.tolist(), observation.dtype), (expected, env.observation_spec().dtype))
        self.assertTrue(observation.flags.c_contiguous)

    def test_takes_a_list_for_a_tuple(self):
        env = from_gymnasium(Fixed(Tuple([Discrete(3), Box(0, 1, (2,))]), [2, [0.5, 1.0]]))
        self.assertEqual([leaf.tolist() for leaf in env.reset().observation], [2, [0.5, 1.0]])

    @parameterized.named_parameters(
        ("shape", Box(0, 1, (2,)), [0.0] * 3, r"'observation' with shape \(3,\), but declares \(2,\)"),
        ("none", Box(0, 1, ()), None, "as None, not as numbers"),
        ("category", Discrete(3), 3, "value 3, outside 0 to 2"),
        ("categories", MultiDiscrete([2, 4]), [2, 2], "outside"),
        ("fraction", Box(0, 255, (2, 2), np.uint8), np.full((2, 2), 0.5), "value 0.5, but declares uint8"),
        ("overflow", Box(0, 255, (2,), np.uint8), [1, 300], "value 300, but declares uint8"),
        ("missing_key", Dict(a=Discrete(2)), {"b": 0}, "KeyError: 'a'"),
    )
    def test_refuses_an_observation_that_would_be_misread(self, space, given, message):
        with self.assertRaisesRegex(EnvironmentFault, message):
            from_gymnasium(Fixed(space, given)).reset()

    def test_takes_rewards_as_environments_give_them(self):
        for reward in (1, 1.0, True, np.float64(1), np.int8(1), np.array(1.0), np.array([1.0]), [1]):
            env = from_gymnasium(Fixed(reward=reward))
            env.reset()
            self.assertEqual(repr(env.step(0).reward), repr(np.array(1, np.float32)))

    def test_refuses_a_reward_that_is_not_one_number(self):
        for reward in (None, [1.0, 2.0]):
            env = from_gymnasium(Fixed(reward=reward))
            env.reset()
            with self.assertRaisesRegex(EnvironmentFault, "gave 'reward'"):
                env.step(0)
