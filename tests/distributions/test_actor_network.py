import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from tf_agents.agents import PPOAgent, ReinforceAgent
from tf_agents.networks import sequential
from tf_agents.policies import actor_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tests import modes
from tfq_policies import MultiActionActorNetwork

ROWS = 256
OBSERVATION_SPEC = {"observation": tf.TensorSpec([1]), "action_mask": {"gear": tf.TensorSpec([3], tf.bool)}}
ACTION_SPEC = {
    "gear": BoundedTensorSpec([], tf.int32, -1, 1),
    "dials": BoundedTensorSpec([2], tf.int32, [0, 5], [1, 7]),
    "push": BoundedTensorSpec([1], tf.float32, -5, 5),
}
SIGN = np.resize(np.float32([-1, 1]), ROWS)
START = ts.restart(
    {"observation": tf.constant(SIGN[:, None]), "action_mask": {"gear": tf.constant([[True, False, True]] * ROWS)}},
    ROWS,
)


def reward(action):
    """At best 2: the gear and the push follow the observed sign, and the dials read 1 and 5."""
    hits = tf.cast(tf.cast(action["gear"], tf.float32) == SIGN, tf.float32)
    return (
        hits + tf.reduce_mean(tf.cast(action["dials"] == [1, 5], tf.float32), -1) - tf.abs(action["push"][:, 0] - SIGN)
    )


def one_step_episodes(policy):
    step = policy.action(START)
    end = ts.termination(START.observation, reward(step.action))
    both = trajectory.from_transition(START, step, end), trajectory.from_transition(end, step, START)
    return tf.nest.map_structure(lambda *steps: tf.concat([part[:, None] for part in steps], axis=1), *both)


def reinforce(actor, optimizer):
    return ReinforceAgent(
        ts.time_step_spec(OBSERVATION_SPEC), ACTION_SPEC, actor, optimizer, entropy_regularization=1e-3
    )


def ppo(actor, optimizer):
    layers = [tf.keras.layers.Lambda(lambda x: x["observation"]), tf.keras.layers.Dense(1)]
    critic = sequential.Sequential([*layers, tf.keras.layers.Lambda(lambda x: x[..., 0])])
    options = {"num_epochs": 1, "normalize_observations": False, "normalize_rewards": False}
    return PPOAgent(ts.time_step_spec(OBSERVATION_SPEC), ACTION_SPEC, optimizer, actor, critic, **options)


class MultiActionActorNetworkTest(modes.TestCase):
    @parameterized.parameters(reinforce, ppo)
    def test_a_stock_agent_learns_a_masked_mixed_action(self, make_agent):
        tf.keras.utils.set_random_seed(0)
        actor = MultiActionActorNetwork(OBSERVATION_SPEC, ACTION_SPEC, fc_layer_params=[16])
        agent = make_agent(actor, tf.keras.optimizers.legacy.Adam(0.02))
        agent.initialize()

        @tf.function(autograph=False)
        def improve():
            experience = one_step_episodes(agent.collect_policy)
            agent.train(experience)
            return experience.action["gear"], tf.reduce_mean(experience.reward[:, 0])

        gears, rewards = zip(*(improve() for _ in range(25)), strict=True)
        self.assertEqual(set(np.unique(gears)), {-1, 1})
        self.assertLess(rewards[0], 0.2)
        self.assertGreater(rewards[-1], 1.6)

    def test_takes_the_mask_of_a_splitter(self):
        spec = ts.time_step_spec((tf.TensorSpec([1]), tf.TensorSpec([3], tf.int32)))
        actor = MultiActionActorNetwork(spec.observation[0], ACTION_SPEC["gear"])
        policy = actor_policy.ActorPolicy(
            spec, ACTION_SPEC["gear"], actor, observation_and_action_constraint_splitter=tuple
        )
        self.assertAllEqual(
            policy.action(ts.restart((tf.ones([3, 1]), tf.eye(3, dtype=tf.int32)), 3)).action, [-1, 0, 1]
        )
