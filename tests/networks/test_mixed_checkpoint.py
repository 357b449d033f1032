"""A checkpoint of an agent on a `MixedQNetwork`, as the first release wrote it after one update."""

import json
from pathlib import Path

import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec

import tfq_policies as tfq
from tests import modes

STORED = Path(__file__).parent / "stored" / "mixed_v1"
STEP = restart({"screen": tf.constant([[[0, 1, 2], [3, 0, 1]]]), "minerals": tf.constant([0.5])}, 1)


def small_agent():
    table = tfq.FunctionTable({"screen": (2, 3)}, {"function": 3}, [[], ["screen"], ["screen"]])
    spec = {"screen": BoundedTensorSpec([2, 3], tf.int32, 0, 3), "minerals": tf.TensorSpec([])}
    head = tfq.ImplicitQuantileHead(2)
    network = tfq.MixedQNetwork(spec, table.action_spec(), table, [(2, 3, 1)], [2], 2, "tanh", dueling=True, head=head)
    return tfq.DqnAgent(
        time_step_spec(spec), table.action_spec(), network, tf.keras.optimizers.SGD(0.1), jit_compile=False
    )


def q_values(agent):
    value, _ = agent.q_function(STEP.observation, STEP.step_type, ())
    return {name: values.numpy().tolist() for name, values in value.q_values.items()}


class MixedCheckpointTest(modes.TestCase):
    def test_a_released_checkpoint_restores_whole(self):
        agent = small_agent()
        tf.train.Checkpoint(agent=agent).read(str(STORED / "agent")).assert_consumed()
        self.assertAllClose(q_values(agent), json.loads((STORED / "q_values.json").read_text()))
