import numpy as np
import tensorflow as tf
from scipy import special
from tf_agents.bandits.agents import neural_boltzmann_agent
from tf_agents.bandits.environments import stationary_stochastic_py_environment
from tf_agents.bandits.networks import global_and_arm_feature_network, heteroscedastic_q_network
from tf_agents.bandits.policies import boltzmann_reward_prediction_policy, constraints
from tf_agents.environments import tf_py_environment
from tf_agents.networks import q_network
from tf_agents.policies import utils
from tf_agents.specs import BoundedTensorSpec, bandit_spec_utils
from tf_agents.trajectories import time_step_spec, trajectory

from tests import modes
from tests.policies.fixtures import SEED, Echo, echo_step, frequencies, random_step, split, step_of
from tfq_policies import BoltzmannRewardPredictionPolicy, EpsilonGreedyPolicy, QNetwork
from tfq_policies.errors import SpecError

ROWS = 4000
CONTEXT = tf.TensorSpec([3])
ARMS = BoundedTensorSpec([], tf.int32, 0, 2)
FIELDS = ("log_probability", "predicted_rewards_mean", "bandit_policy_type")


class FixedChance(constraints.BaseConstraint):
    def __init__(self, chances):
        super().__init__(time_step_spec(CONTEXT), ARMS)
        self._chances = tf.constant(chances, tf.float32)

    def __call__(self, observation, actions=None):
        return self._chances + tf.zeros_like(observation)


def masked_bandit(minimum=0, **options):
    return BoltzmannRewardPredictionPolicy(
        time_step_spec({"q": CONTEXT, "legal": tf.TensorSpec([3], tf.int32)}),
        BoundedTensorSpec([], tf.int32, minimum, minimum + 2),
        Echo(),
        observation_and_action_constraint_splitter=split,
        emit_policy_info=FIELDS,
        **options,
    )


class BanditTest(modes.TestCase):
    @modes.all_modes
    def test_samples_and_reports_a_masked_shifted_softmax(self, mode):
        temperature = tf.Variable(2.0)
        policy, step = masked_bandit(4, temperature=lambda: temperature), echo_step([0, 9, 2], [1, 0, 1], ROWS)
        action = mode(lambda step: policy.action(step, seed=SEED))
        result, probs = action(step), special.softmax([0, -np.inf, 1])
        self.assertAllClose(frequencies(result.action, 4), probs, atol=0.03)
        self.assertAllClose(np.exp(result.info.log_probability), probs[result.action - 4])
        self.assertAllEqual(result.info.predicted_rewards_mean, step.observation["q"])
        self.assertAllEqual(result.info.bandit_policy_type, [[utils.BanditPolicyType.BOLTZMANN]] * ROWS)
        temperature.assign(0.0)
        self.assertAllEqual(action(step).action, [6] * ROWS)

    @modes.all_modes
    def test_constraints_and_the_mask_both_hold_and_the_seed_fixes_their_draw(self, mode):
        policy = masked_bandit(temperature=0.0, constraints=[FixedChance([1, 0.25, 1])])
        step = echo_step([1, 2, 3], [1, 1, 0], ROWS)
        actions = mode(lambda step: policy.action(step, seed=SEED).action)(step)
        self.assertAllClose(frequencies(actions), [0.75, 0.25, 0], atol=0.03)
        self.assertAllEqual(actions, policy.action(step, seed=SEED).action)

    def test_when_no_arm_is_feasible_the_mask_still_holds(self):
        policy = masked_bandit(constraints=[FixedChance([0, 0, 1])])
        self.assertAllEqual(policy.action(echo_step([1, 2, 3], [0, 1, 0], 20)).action, [1] * 20)

    def test_an_action_mask_entry_needs_no_splitter(self):
        spec = {"observation": CONTEXT, "action_mask": tf.TensorSpec([3], tf.bool)}
        policy = BoltzmannRewardPredictionPolicy(time_step_spec(spec), ARMS, QNetwork(spec, ARMS, fc_layer_params=None))
        step = step_of({"observation": tf.ones([20, 3]), "action_mask": tf.constant([[False, True, False]] * 20)}, [20])
        self.assertAllEqual(policy.action(step).action, [1] * 20)

    def test_gumbel_noise_of_equal_counts_is_a_softmax(self):
        counts = [tf.Variable(4) for _ in range(3)]
        policy = masked_bandit(boltzmann_gumbel_exploration_constant=4.0, num_samples_list=counts)
        actions = policy.action(echo_step([0, 9, 2], [1, 0, 1], ROWS), seed=SEED).action
        self.assertAllClose(frequencies(actions), special.softmax([0, -np.inf, 1]), atol=0.03)

    def test_a_heteroscedastic_network_gives_stock_probabilities(self):
        network = heteroscedastic_q_network.HeteroscedasticQNetwork(CONTEXT, ARMS, fc_layer_params=(4,))
        arguments = (time_step_spec(CONTEXT), ARMS, network, 0.01)
        ours = BoltzmannRewardPredictionPolicy(*arguments)
        stock = boltzmann_reward_prediction_policy.BoltzmannRewardPredictionPolicy(*arguments)
        step = random_step(ours, [5])
        self.assertAllClose(*(each.distribution(step).action.probs_parameter() for each in (ours, stock)), atol=1e-4)

    def test_reports_the_chosen_arm_and_skips_absent_ones(self):
        spec = bandit_spec_utils.create_per_arm_observation_spec(2, 4, 3, add_num_actions_feature=True)
        network = global_and_arm_feature_network.create_feed_forward_common_tower_network(spec, (4,), (4,), (4,))
        policy = BoltzmannRewardPredictionPolicy(
            time_step_spec(spec),
            BoundedTensorSpec([], tf.int32, 10, 12),
            network,
            accepts_per_arm_features=True,
            emit_policy_info=FIELDS,
        )
        step = random_step(policy, [200])
        for each in (policy, EpsilonGreedyPolicy(policy, 0.5)):
            result = each.action(step, seed=SEED)
            index = result.action.numpy() - 10
            self.assertTrue(np.all(index < step.observation["num_actions"]))
            self.assertAllEqual(result.info.chosen_arm_features, step.observation["per_arm"].numpy()[range(200), index])
        self.assertNear(np.mean(result.info.bandit_policy_type == utils.BanditPolicyType.UNIFORM), 0.5, 0.12)

    def test_a_network_of_the_wrong_width_is_named(self):
        policy = BoltzmannRewardPredictionPolicy(time_step_spec(CONTEXT), BoundedTensorSpec([], tf.int32, 0, 4), Echo())
        with self.assertRaisesRegex(SpecError, r"number of actions \(5\).*output size \(3\)"):
            policy.action(step_of(tf.ones([1, 3]), [1]))

    def test_regret_falls_with_a_stock_environment_and_agent(self):
        tf.keras.utils.set_random_seed(0)
        rng = np.random.default_rng(0)
        environment = tf_py_environment.TFPyEnvironment(
            stationary_stochastic_py_environment.StationaryStochasticPyEnvironment(
                lambda: rng.normal(size=(32, 3)).astype(np.float32),
                [lambda context, arm=arm: context[arm] + rng.normal(scale=0.1) for arm in range(3)],
                batch_size=32,
            )
        )
        step_spec, arms = environment.time_step_spec(), environment.action_spec()
        network = q_network.QNetwork(step_spec.observation, arms, fc_layer_params=None)
        agent = neural_boltzmann_agent.NeuralBoltzmannAgent(step_spec, arms, network, tf.keras.optimizers.SGD(0.2))
        policy, train = BoltzmannRewardPredictionPolicy(step_spec, arms, network, 0.1), tf.function(agent.train)
        regrets, step = [], environment.reset()
        for _ in range(50):
            choice, means = policy.action(step), step.observation.numpy()
            regrets.append(np.mean(means.max(axis=-1) - means[range(32), choice.action]))
            following = environment.step(choice.action)
            train(
                tf.nest.map_structure(lambda leaf: leaf[:, None], trajectory.from_transition(step, choice, following))
            )
            step = following
        self.assertLess(np.mean(regrets[-10:]), 0.1 * regrets[0])
