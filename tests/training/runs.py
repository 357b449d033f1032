"""Tiny training runs, and readers of what they leave."""

import json
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tests import modes
from tfq_policies import Config, evaluate
from tfq_policies.export.loading import load_policy

TINY = Config(
    steps=120,
    xla=False,
    num_envs=1,
    updates_per_round=1,
    layer_norm=False,
    overlap=True,
    muon=False,
    hidden=(4,),
    dueling=False,
    advantage_scale=1.0,
    exploration="epsilon",
    double=False,
    n_step=1,
    batch_size=4,
    steps_per_round=2,
    learning_starts=20,
    target_update_steps=14,
    replay_capacity=400,
    eval_steps=0,
    eval_episodes=2,
    checkpoint_steps=40,
    report_steps=20,
)
# For tests that do not depend on how it learns. It is traced in three quarters of the time.
PLAIN = TINY.replace(epsilon=(1.0, 0.05, 60), td_lambda="off", normalize_observations=False, normalize_rewards=False)


class Corridor(gymnasium.Env):
    """Observes `[episode's number, step]` as a list, and pays 1 a step. `at[n]` may change the nth step, or raise."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2, start=1)
    LENGTH = 7

    def __init__(self, at=None):
        self.at, self.total = at or {}, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.count = self.np_random.integers(1, 2**20).item() / 2**20, 0
        return [self.number, 0], {}

    def step(self, action):
        self.total, self.count = self.total + 1, self.count + 1
        step = {"observation": [self.number, self.count], "reward": 1}
        step |= self.at.get(self.total, dict)() or {}
        return step["observation"], step["reward"], self.count == self.LENGTH, False, {}


class RunTest(modes.TestCase):
    """Gives each test the path `out`, which does not exist yet and has an awkward name."""

    def setUp(self):
        super().setUp()
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)
        self.out = self.scratch / "mon été [1]"

    def assert_export_plays(self):
        self.assertEqual(evaluate(load_policy(self.out / "policy"), Corridor, episodes=1).mean, Corridor.LENGTH)


def rows(run, timed=True):
    """Returns the rows of metrics, with or without the figures that depend on the machine's speed."""
    found = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [{key: value for key, value in row.items() if timed or "second" not in key} for row in found]


def checkpoint_steps(run):
    return sorted(int(path.name) for path in (run / "checkpoints").iterdir())


def tensors(prefix):
    """Returns every variable that TensorFlow has stored at `prefix`, by name."""
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "link")  # TensorFlow would read brackets in the path as a pattern.
        link.symlink_to(prefix.parent)
        reader = tf.train.load_checkpoint(str(link / prefix.name))
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map() if "VARIABLE" in name}


def state(run):
    """Returns the bytes of each variable in the newest checkpoint and in the export."""
    prefixes = (max((run / "checkpoints").iterdir()) / "variables", run / "policy/variables/variables")
    stored = [{name: np.asarray(value).tobytes() for name, value in tensors(prefix).items()} for prefix in prefixes]
    stored[0] |= {path.name: path.read_bytes() for path in prefixes[0].parent.glob("frames.*")}
    return stored


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
