import collections
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import tensorflow as tf
from absl.testing import parameterized
from tensorflow.core.protobuf import saved_model_pb2
from tf_agents.policies import policy_saver, random_tf_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from tests import modes
from tests.export import kinds
from tests.policies.fixtures import Echo, echo_policy
from tfq_policies import EpsilonGreedyPolicy, GreedyPolicy, QPolicy, export_policy
from tfq_policies.errors import RunFolderError, SpecError
from tfq_policies.export import manifest, signature, tflite
from tfq_policies.export.loading import load_policy

STORED = Path(__file__).parent / "stored"
ACTION = BoundedTensorSpec([], tf.int32, 0, 2)

PLAYER = """
import json, sys
sys.modules.update(tf_agents=None, tfq_policies=None, tf_keras=None, tensorflow_probability=None)
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
outputs = model.signatures["serving_default"](observation=[[1, 2, 3]], action_mask=[[1, 1, 0]])
print(json.dumps({name: tensor.numpy().tolist() for name, tensor in outputs.items()}))

del sys.modules["tensorflow_probability"], sys.modules["tf_keras"]
import tensorflow_probability as tfp
tfp.distributions.FiniteDiscrete
print(type(tf.saved_model.load(sys.argv[2])).__name__)
"""


def reader(read, observation_spec):
    """Returns a greedy policy whose Q-values are `read(observation)`."""

    class Reader(Echo):
        def call(self, observation, step_type=None, network_state=(), training=False):
            return read(observation) * self.gain, network_state

    network = Reader()
    network._input_tensor_spec = observation_spec
    return GreedyPolicy(QPolicy(time_step_spec(observation_spec), ACTION, network))


def one_step(observation):
    return TimeStep(StepType.FIRST, 0.0, 1.0, observation)


class ExportTest(modes.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.get_temp_dir(), "policy")

    def test_loads_where_this_package_cannot_be_imported(self):
        export_policy(GreedyPolicy(echo_policy(minimum=5)), self.folder)
        saver_folder = f"{self.folder}_saver"
        policy_saver.PolicySaver(EpsilonGreedyPolicy(echo_policy(minimum=5), 0.1)).save(saver_folder)
        child = subprocess.run(
            [sys.executable, "-c", PLAYER, self.folder, saver_folder], capture_output=True, text=True
        )
        self.assertEqual(child.returncode, 0, child.stderr)
        self.assertEqual(json.loads(child.stdout.splitlines()[0]), {"action": [6], "q_values": [[1, 2, 3]]})

    @parameterized.parameters(
        ("masked", {"observation": tf.int64, "action_mask": tf.int8}, {"action", "q_values"}),
        ("stochastic", {"observation": tf.float32, "action_mask": tf.int8, "seed": tf.int64}, {"action", "q_values"}),
        (
            "stock_recurrent",
            {"observation": tf.float32, "state_0": tf.float32, "state_1": tf.float32, "state_started": tf.int32},
            {"action", "q_values", "state_0", "state_1", "state_started"},
        ),
        (
            "nested",
            {"observation_cell": tf.int64, "observation_Speed_0": tf.float32, "observation_Speed_1": tf.float32}
            | {"action_mask_move": tf.int8, "action_mask_fire": tf.int8},
            {"action_move", "action_fire", "q_values_move", "q_values_fire"},
        ),
    )
    def test_signature(self, kind, inputs, outputs):
        export_policy(kinds.KINDS[kind](), self.folder)
        saved = saved_model_pb2.SavedModel.FromString((self.folder / "saved_model.pb").read_bytes())
        (graph,) = saved.meta_graphs
        served = graph.signature_def["serving_default"]
        self.assertEqual(list(graph.meta_info_def.tags), ["serve"])
        self.assertEqual({name: tf.as_dtype(info.dtype) for name, info in served.inputs.items()}, inputs)
        self.assertEqual(set(served.outputs), outputs)

    def test_a_mask_that_the_splitter_computes_is_not_an_input(self):
        policy = QPolicy(time_step_spec(tf.TensorSpec([3])), ACTION, Echo(), False, lambda values: (values, values < 3))
        serve, description = signature.trace(GreedyPolicy(policy))
        self.assertEqual(description.observation_names, ["observation"])
        self.assertAllEqual(serve(tf.constant([[1.0, 2, 3]]))["action"], [1])

    def test_named_tuples_and_numbered_keys_survive(self):
        pair = collections.namedtuple("Pair", "left right")
        spec = {7: pair(tf.TensorSpec([3]), [BoundedTensorSpec([3], tf.float32, [0, 0, -1.5], 9, "right")])}
        export_policy(reader(lambda values: values[7].left - values[7].right[0], spec), self.folder)
        loaded = load_policy(self.folder)
        self.assertAllEqual(loaded.time_step_spec.observation[7].right[0].minimum, [0, 0, -1.5])
        self.assertEqual(loaded.action(one_step({7: pair([1, 2, 3], [[0, 0, 5]])})).action, 1)

    def test_a_lookup_table_is_saved(self):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["up", "down"], [2, 1]), 0)
        policy = reader(lambda word: tf.one_hot(table.lookup(word), 3), tf.TensorSpec([], tf.string))
        policy.table = table
        export_policy(policy, self.folder)
        self.assertEqual(load_policy(self.folder).action(one_step("up")).action, 2)

    def test_an_operation_that_litert_lacks_is_named(self):
        export_policy(reader(tf.math.special.spence, tf.TensorSpec([3])), self.folder)
        with self.assertRaisesRegex(SpecError, "builtins: tf.Spence$"):
            tflite.export_tflite(self.folder, f"{self.folder}.tflite")

    def test_what_cannot_be_exported_is_named(self):
        vector = tf.TensorSpec([3])
        for cause, policy in {
            "py_function": reader(lambda x: tf.ensure_shape(tf.numpy_function(abs, [x], tf.float32), x.shape), vector),
            "RandomTFPolicy has no distribution": random_tf_policy.RandomTFPolicy(time_step_spec(vector), ACTION),
            "observation_a_b": reader(lambda x: x["a b"], {"a b": vector, "a/b": vector}),
            "needs a TFPolicy": Echo(),
        }.items():
            self.assertRaisesRegex(SpecError, cause, export_policy, policy, self.folder)
        self.assertFalse(self.folder.exists())

    def test_replaces_an_export_only_once_the_new_one_is_whole(self):
        policy, step = GreedyPolicy(echo_policy()), one_step({"q": [1, 2, 3], "legal": [1, 1, 1]})
        export_policy(policy, self.folder)
        policy.variables()[0].assign(-1.0)
        full = tf.errors.ResourceExhaustedError(None, None, "No space left on device")
        with mock.patch.object(tf.saved_model, "save", side_effect=full):
            self.assertRaisesRegex(RunFolderError, "No space left", export_policy, policy, self.folder)
        self.assertEqual(load_policy(self.folder).action(step).action, 2)
        export_policy(policy, self.folder)
        self.assertEqual(load_policy(self.folder).action(step).action, 0)
        self.assertEqual(list(self.folder.parent.iterdir()), [self.folder])

    def test_never_replaces_anything_else(self):
        self.folder.mkdir()
        (self.folder / "notes").write_text("mine")
        for path in (self.folder, self.folder / "notes"):
            self.assertRaisesRegex(RunFolderError, "not an exported policy", export_policy, echo_policy(), path)
        self.assertEqual((self.folder / "notes").read_text(), "mine")


class StoredExportTest(modes.TestCase):
    """Each is `GreedyPolicy(echo_policy(minimum=5))`, in the format and from the TensorFlow that its name gives."""

    @parameterized.parameters("v1_tf2.15", "v1_tf2.22")
    def test_opens(self, name):
        loaded = load_policy(STORED / name)
        self.assertEqual(loaded.action(one_step({"q": [1, 2, 3], "legal": [1, 1, 0]})).action, 6)

    @parameterized.parameters(
        (manifest.FILE, b'{"format_version": 2}', "format version 2"),
        (manifest.FILE, b'{"format_', "damaged"),
        (manifest.FILE, None, "holds no exported policy"),
        ("saved_model.pb", b"\x08\x01\x12\xff", "damaged"),
        ("saved_model.pb", b"", "damaged"),
        ("variables/variables.index", None, "damaged"),
        ("variables/variables.data-00000-of-00001", b"", "damaged"),
    )
    def test_damage_is_named(self, file, contents, cause):
        folder = shutil.copytree(STORED / "v1_tf2.15", Path(self.get_temp_dir(), "policy"))
        (folder / file).unlink()
        if contents is not None:
            (folder / file).write_bytes(contents)
        self.assertRaisesRegex(RunFolderError, cause, load_policy, folder)
