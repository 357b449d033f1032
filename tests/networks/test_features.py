"""An observation keeps its meaning, whatever its layout and whatever comes before the network."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from tf_agents.trajectories import time_step_spec

import tfq_policies as tfq
from tests import modes
from tfq_policies.core.specs import Kind, kind_of
from tfq_policies.environments import spaces
from tfq_policies.networks import features
from tfq_policies.networks.preprocessing import Preprocessing

ACTION = spaces.action_spec(Discrete(2))
CODES = Box(0, 10, (9, 9, 3), np.uint8)


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def inputs(space, function=None, frame_stack=1, legacy=False):
    return Preprocessing(spaces.observation_spec(space), function, frame_stack, legacy)


def kernels(space, frame_stack=1, legacy=False):
    """Returns the shapes of the default network's convolution kernels."""
    made = inputs(space, None, frame_stack, legacy)
    convolutions = features.default_convolutions(made.frame_spec, legacy)
    network = tfq.QNetwork(made.output_spec, ACTION, conv_layer_params=convolutions, fc_layer_params=None)
    tfq.QPolicy(time_step_spec(made.output_spec), ACTION, network)
    return [tuple(weight.shape) for weight in network.weights if weight.shape.rank == 4]


class ImagesTest(modes.TestCase):
    @parameterized.parameters(
        ((6, 7, 2), 0),
        ((6, 7, 12), 0),
        ((3, 3, 9), 0),
        ((210, 160, 3), 0),
        ((2, 12, 12), 1),
        ((12, 8, 8), 1),
        ((6, 40, 64), 1),
        ((3, 48, 48, 3), 1),
        ((4, 3, 48, 48), 2),
    )
    def test_channels_may_lie_anywhere(self, shape, height):
        spec = spaces.observation_spec(Box(0, 1, shape))
        self.assertEqual(features.image_axes(spec), (height, height + 1))
        image = np.random.default_rng(0).random(shape, np.float32)
        expected = np.moveaxis(image, [height, height + 1], [0, 1]).reshape(*shape[height : height + 2], -1)
        self.assertAllEqual(features.encode(tf.constant(image[None]), spec, tf.float32, True)[0], expected)

    @parameterized.named_parameters(
        ("float_channels_first", Box(0, 1, (3, 64, 64)), 1, (8, 8, 3, 32)),
        ("six_channels_first", pixels(6, 64, 64), 1, (8, 8, 6, 32)),
        ("frames_first", pixels(3, 48, 48, 3), 1, (8, 8, 9, 32)),
        ("planes", Box(0, 1, (2, 12, 12)), 2, (3, 3, 4, 16)),
        ("a_stack_is_no_axis_of_the_image", pixels(3, 8), 8, (3, 3, 8, 16)),
        ("beside_a_column", Dict(image=pixels(9, 9, 3), column=Box(0, 1, (2, 1))), 1, (3, 3, 3, 16)),
        ("beside_a_stacked_vector", Dict(image=pixels(9, 9, 3), speed=Box(0, 1, (5,))), 4, (3, 3, 12, 16)),
    )
    def test_the_image_alone_gets_convolutions(self, space, frame_stack, first):
        found = kernels(space, frame_stack)
        self.assertEqual((found[0], len(found)), (first, 3 if first[0] == 8 else 1))

    def test_tables_and_stacks_of_vectors_get_none(self):
        self.assertEmpty(kernels(Box(0, 1, (20, 8))) + kernels(Box(0, 1, (20,)), 4))

    def test_the_weights_of_release_0_1_still_fit(self):
        self.assertEqual(kernels(Box(0, 1, (3, 12, 12)), legacy=True), [(3, 3, 12, 16)])
        self.assertEmpty(kernels(pixels(3, 48, 48, 3), legacy=True))
        self.assertIs(kind_of(inputs(Discrete(4), lambda x: x, legacy=True).frame_spec), Kind.NUMERIC)


class PreprocessedTest(modes.TestCase):
    @parameterized.named_parameters(
        ("identity", Discrete(40, start=3), lambda x: x, 3, 42),
        ("entry", Dict(a=Discrete(5), b=Box(0, 1, (2,))), lambda x: tf.cast(x["a"], tf.int32), 0, 4),
        ("rearranged", MultiDiscrete([2, 9, 4]), lambda x: tf.gather(x, [2, 0], axis=1), 0, [3, 1]),
    )
    def test_a_category_stays_one(self, space, function, low, high):
        spec = inputs(space, function, frame_stack=2).frame_spec
        self.assertEqual((kind_of(spec), spec.minimum.tolist(), spec.maximum.tolist()), (Kind.CATEGORICAL, low, high))

    @parameterized.named_parameters(
        ("arithmetic", Discrete(40), lambda x: x * x, Kind.NUMERIC),
        ("sum", Dict(a=Discrete(5), b=Box(0, 9, (), int)), lambda x: x["a"] + x["b"], Kind.NUMERIC),
        ("floats", Discrete(40), lambda x: tf.cast(x, tf.float32), Kind.NUMERIC),
        ("codes", CODES, lambda x: x, Kind.NUMERIC),
        ("crop", pixels(9, 9, 3), lambda x: x[:, 2:, :, 0], Kind.PIXELS),
    )
    def test_other_kinds(self, space, function, kind):
        self.assertIs(kind_of(inputs(space, function).frame_spec), kind)

    def test_scaled_grey_pixels_stay_an_image(self):
        spec = inputs(pixels(20, 20), lambda x: tf.cast(x, tf.float32) / 255).frame_spec
        self.assertEqual(features.image_axes(spec), (0, 1))

    @parameterized.product(dtype=(np.float32, np.int64), frame_stack=(1, 2))
    def test_bounds_may_agree_on_one_side_only(self, dtype, frame_stack):
        for low, high in (([-1, -1, -1], [2, 5, 9]), ([-1, -2, -3], [5, 5, 5])):
            self.assertEmpty(kernels(Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype), frame_stack))
