"""One small policy of each kind, and episodes to play with them."""

import numpy as np
import tensorflow as tf
from tf_agents.networks import q_network, q_rnn_network
from tf_agents.policies import greedy_policy, q_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, time_step_spec

from tests.networks.fixtures import OBSERVATION, TABLE, network_policy
from tests.policies.fixtures import SEED, random_step
from tfq_policies import (
    BoltzmannRewardPredictionPolicy,
    CategoricalHead,
    EpsilonGreedyPolicy,
    GreedyPolicy,
    ImplicitQuantileHead,
    QNetwork,
    QPolicy,
    ScalarHead,
)
from tfq_policies.core import specs
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.policies.preprocessed import PreprocessedPolicy

VECTOR = tf.TensorSpec([4])
CELL = BoundedTensorSpec([], tf.int64, 0, 9, specs.Kind.CATEGORICAL.label("observation"))
SHIFTED = BoundedTensorSpec([], tf.int64, -1, 1)
NESTED = {"move": BoundedTensorSpec([2], tf.int32, [0, 1], [2, 4]), "fire": BoundedTensorSpec([], tf.int8, 0, 1)}


def masked(features, *shape):
    return specs.join_mask(features, tf.TensorSpec(shape or [3], tf.bool))


def q(observation_spec, action_spec, **options):
    network = QNetwork(observation_spec, action_spec, fc_layer_params=(8,), **options)
    policy = QPolicy(time_step_spec(observation_spec), action_spec, network, False, None, False, jit_compile=False)
    rng = np.random.default_rng(0)
    for variable in network.variables:
        variable.assign(rng.normal(scale=0.5, size=variable.shape))
    return policy


def frame_stacked():
    preprocessing = Preprocessing(masked(VECTOR), lambda features: 2 * features, frame_stack=3)
    return PreprocessedPolicy(GreedyPolicy(q(preprocessing.output_spec, SHIFTED)), preprocessing)


def stock(network_class, **options):
    spec = BoundedTensorSpec([], tf.int32, 0, 2)
    tf.keras.utils.set_random_seed(0)
    return greedy_policy.GreedyPolicy(
        q_policy.QPolicy(time_step_spec(VECTOR), spec, network_class(VECTOR, spec, **options))
    )


KINDS = {
    "masked": lambda: GreedyPolicy(q(masked(CELL), SHIFTED, dueling=True)),
    "nested": lambda: GreedyPolicy(
        q(
            specs.join_mask(
                {"cell": CELL, "Speed": (VECTOR, VECTOR)},
                {"move": tf.TensorSpec([2, 4], tf.bool), "fire": tf.TensorSpec([2], tf.bool)},
            ),
            NESTED,
        )
    ),
    "joint": lambda: GreedyPolicy(q(masked(VECTOR, 3, 4), NESTED["move"], head=ScalarHead(joint=True))),
    "binned": lambda: GreedyPolicy(q(VECTOR, BoundedTensorSpec([2], tf.float32, -1, 2), head=ScalarHead(bins=4))),
    "function_calls": lambda: GreedyPolicy(network_policy(TABLE.action_spec(), dueling=True)),
    "alternatives": lambda: GreedyPolicy(
        network_policy(TABLE.flat_action_spec(), {**OBSERVATION, "previous_function": SHIFTED})
    ),
    "categorical": lambda: GreedyPolicy(q(masked(VECTOR), SHIFTED, head=CategoricalHead(5))),
    "implicit_quantile": lambda: GreedyPolicy(q(masked(VECTOR), SHIFTED, head=ImplicitQuantileHead(4))),
    "naf": lambda: GreedyPolicy(q(VECTOR, BoundedTensorSpec([2], tf.float32, -1, 2))),
    "recurrent": lambda: GreedyPolicy(q(masked(VECTOR), SHIFTED, lstm_size=4)),
    "frame_stacked": frame_stacked,
    "pixels": lambda: GreedyPolicy(
        q(
            BoundedTensorSpec([6, 6, 1], tf.uint8, 0, 255, specs.Kind.PIXELS.label("observation")),
            SHIFTED,
            conv_layer_params=[(2, 3, 2)],
        )
    ),
    "stock": lambda: stock(q_network.QNetwork, fc_layer_params=(8,)),
    "stock_recurrent": lambda: stock(q_rnn_network.QRnnNetwork, input_fc_layer_params=None, lstm_size=(4,)),
    "bandit": lambda: BoltzmannRewardPredictionPolicy(
        time_step_spec(VECTOR), SHIFTED, QNetwork(VECTOR, SHIFTED, fc_layer_params=None), temperature=0.1
    ),
    "stochastic": lambda: EpsilonGreedyPolicy(q(masked(VECTOR), SHIFTED), lambda: 0.5),
}


def episode(policy, batch_size):
    """Yields three time steps, each with the action that `policy` takes."""
    state = policy.get_initial_state(batch_size)
    for seed, step_type in enumerate([StepType.FIRST, StepType.MID, StepType.MID]):
        step = random_step(policy, [batch_size], seed, step_type)
        action, state, _ = policy.action(step, state, SEED if getattr(policy, "is_stochastic", False) else None)
        yield tf.nest.map_structure(lambda leaf: leaf.numpy(), (step, action))
