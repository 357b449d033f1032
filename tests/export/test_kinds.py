"""Each kind of policy acts the same as a SavedModel, through `load_policy`, and under LiteRT."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from ai_edge_litert import interpreter

from tests import modes
from tests.export import kinds
from tests.policies.fixtures import SEED
from tfq_policies import export_policy, load_policy
from tfq_policies.errors import SpecError
from tfq_policies.export import saved_model, tflite
from tfq_policies.export.manifest import Manifest


class KindsTest(modes.TestCase):
    def assert_plays(self, function, dtypes, manifest, episode):
        """Plays `episode` through a signature, from a state of zeros."""
        batch_size = len(episode[0][0].step_type)
        state = {name: np.zeros([batch_size, *spec.shape]) for name, spec in manifest.state_spec.items()}
        for step, action in episode:
            given = dict(zip(manifest.observation_names, tf.nest.flatten(step.observation), strict=True))
            given |= {**state, "seed": SEED}
            outputs = function(**{name: np.asarray(given[name]).astype(dtype) for name, dtype in dtypes.items()})
            self.assertAllClose([outputs[name] for name in manifest.action_names], tf.nest.flatten(action), atol=1e-4)
            self.assertTrue(any(name.startswith("q_values") for name in outputs))
            state = {name: outputs[name] for name in state}

    def assert_loads(self, path, episode):
        loaded = load_policy(path)
        state = loaded.get_initial_state(20)
        for step, expected in episode * 2:
            action, state, _ = loaded.action(step, state, SEED)
            self.assertAllClose(action, expected, atol=1e-4)
        state = ()
        for step, expected in episode:
            first_row = tf.nest.map_structure(lambda leaf: leaf[0], (step.observation, expected))
            action, _, state = loaded.act(first_row[0], state=state, seed=SEED)
            if not loaded.interface.is_stochastic:
                self.assertAllClose(action, first_row[1], atol=1e-4)

    @parameterized.named_parameters(kinds.KINDS.items())
    def test_acts_as_the_policy_does(self, build):
        policy, folder = build(), Path(self.get_temp_dir(), "café [1]")
        episodes = [list(kinds.episode(policy, batch_size)) for batch_size in (1, 20)]
        export_policy(policy, folder)

        with saved_model.opened(folder) as (_, model, _):
            serve, manifest = model.signatures["serving_default"], Manifest.read(folder)
        dtypes = {name: spec.dtype.as_numpy_dtype for name, spec in serve.structured_input_signature[1].items()}
        for episode in episodes:
            self.assert_plays(serve, dtypes, manifest, episode)

        self.assert_loads(folder, episodes[1])

        file = folder.with_suffix(".tflite")
        if manifest.is_stochastic:
            self.assertRaisesRegex(SpecError, "stochastic", tflite.export_tflite, folder, file)
            return
        tflite.export_tflite(folder, file)
        self.assert_loads(file, episodes[1])
        runtime = interpreter.Interpreter(str(file))  # It has no TensorFlow operations, so it would refuse one.
        for episode in episodes:
            self.assert_plays(runtime.get_signature_runner(), dtypes, manifest, episode)
