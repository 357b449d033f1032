import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, time_step_spec

from tests import modes
from tests.policies.fixtures import SEED, Echo, frequencies, step_of
from tfq_policies import EpsilonGreedyPolicy, GreedyPolicy, QPolicy
from tfq_policies.core import specs
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.policies.preprocessed import PreprocessedPolicy

MASK = tf.TensorSpec([3], tf.bool)


def echo(preprocessing):
    spec = time_step_spec(preprocessing.output_spec)
    return QPolicy(spec, BoundedTensorSpec([], tf.int32, 0, 2), Echo(), emit_log_probability=True, jit_compile=False)


class PreprocessedPolicyTest(modes.TestCase):
    @modes.all_modes
    def test_acts_on_the_stacked_frames_of_this_episode(self, mode):
        preprocessing = Preprocessing(specs.join_mask(tf.TensorSpec([]), MASK), frame_stack=3)
        policy, state, actions = PreprocessedPolicy(GreedyPolicy(echo(preprocessing)), preprocessing), (), []
        act = mode(lambda step, state: policy.action(step, state))
        for frame, is_first in ((-5.0, True), (9.0, False), (1.0, False), (0.0, True)):
            observation = specs.join_mask(tf.constant([frame]), tf.ones([1, 3], tf.bool))
            action, state, _ = act(step_of(observation, [1], StepType.FIRST if is_first else StepType.MID), state)
            actions.append(action[0])
        # The Q-values are [-5, -5, -5], [-5, -5, 9], [-5, 9, 1], and then [0, 0, 0].
        self.assertAllEqual(actions, [0, 2, 1, 0])

    def test_keeps_the_mask_and_the_exploration_and_adds_no_state(self):
        preprocessing = Preprocessing(specs.join_mask(tf.TensorSpec([3]), MASK), tf.negative)
        policy = PreprocessedPolicy(EpsilonGreedyPolicy(echo(preprocessing), 0.3), preprocessing)
        observation = specs.join_mask(tf.constant([[1.0, 2, 3]] * 4000), tf.constant([[False, True, True]] * 4000))
        result, probs = policy.action(step_of(observation, [4000]), seed=SEED), np.array([0, 0.85, 0.15])
        self.assertAllClose(frequencies(result.action), probs, atol=0.03)
        self.assertAllClose(np.exp(result.info.log_probability), probs[result.action])
        self.assertEqual(result.state, ())
