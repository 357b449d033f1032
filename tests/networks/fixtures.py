"""A small function table, networks whose values are known, and brute force over every call."""

import itertools

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

import tfq_policies as tfq

TABLE = tfq.FunctionTable(
    spatial={"screen": (2, 3), "minimap": (2, 1), "screen2": (2, 3)},
    structured={"function": 5, "queued": 2, "spare": 3},
    arguments=[[], ["screen"], ["queued", "screen"], ["queued", "minimap"], ["screen", "screen2"]],
)
OBSERVATION = {
    "screen": {"kind": BoundedTensorSpec([2, 3], tf.int32, 0, 40), "heat": tf.TensorSpec([2, 3, 2])},
    "minimap": BoundedTensorSpec([2, 1], tf.uint8, 0, 3),
    "player": tf.TensorSpec([2], tf.int32),
    "available_actions": tf.TensorSpec([5], tf.bool),
}


class Echo(network.Network):
    """Gives the observation's entry `q`."""

    def call(self, observation, step_type=None, network_state=()):
        return observation["q"], network_state


def echo_policy(action_spec, table=TABLE, shapes=None, mask=None, **entries):
    """Returns a mixed policy whose heads, of the table's shapes unless `shapes` differ, are in the observation."""
    shapes = {name: table.shape(name) for name in table.names} | (shapes or {})
    heads = tuple({name: tf.TensorSpec(shapes[name]) for name in names} for names in (table.spatial, table.structured))
    features = {"q": heads, "available_actions": tf.TensorSpec(table.shape("function"), tf.bool), **entries}
    spec = features if mask is None else {"observation": features, "action_mask": mask}
    return tfq.MixedQPolicy(time_step_spec(spec), action_spec, Echo(features), function_table=table, jit_compile=False)


def randomise(network):
    rng = np.random.default_rng(0)
    for variable in network.variables:
        variable.assign(rng.normal(scale=0.5, size=variable.shape))


def network_policy(action_spec, observation=OBSERVATION, table=TABLE, **options):
    """Returns the policy of a small `MixedQNetwork` with large random weights."""
    network = tfq.MixedQNetwork(observation, action_spec, table, [(4, 3, 1)], [8], 4, "tanh", **options)
    policy = tfq.MixedQPolicy(time_step_spec(observation), action_spec, network, jit_compile=False)
    randomise(network)
    return policy


def every_call(table):
    """Yields each function with a dict of the position, as a NumPy index, in each head that it uses."""
    for function, used in enumerate(table.arguments):
        for places in itertools.product(*(np.ndindex(table.shape(name)) for name in used)):
            yield function, dict(zip(used, places, strict=True))


def as_actions(calls, table=TABLE):
    """Returns calls in the environment's form, as one batch."""
    rows = [
        {name: np.squeeze(places.get(name, (0,) * len(table.shape(name)))[::-1]) for name in table.argument_names}
        | {"function": function}
        for function, places in calls
    ]
    return {name: np.array([row[name] for row in rows], np.int32) for name in table.names}
