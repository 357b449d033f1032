"""Each kind of structured action trains from the command line with every option, and exports what it learnt."""

import json
from pathlib import Path

import gymnasium
import numpy as np
from absl.testing import parameterized
from gymnasium import spaces

import tfq_policies as tfq
from tests import modes
from tests.cli import commands

TABLE = {"spatial": {"screen": [2, 3]}, "structured": {"function": 3}, "arguments": [[], ["screen"], ["screen"]]}
MIXED = {"network": "tfq_policies:MixedQNetwork", "network_args": {"function_table": TABLE}, "conv": []}


class Guess(gymnasium.Env):
    """Pays, on each of three steps, for each right part of the action. It fails on an illegal action."""

    def __init__(self, kind):
        self.kind = kind
        self.observation_space = spaces.Dict(screen=spaces.Box(0, 1, (2, 3), np.uint8))
        self.action_space = {
            "nested": spaces.Dict(
                point=spaces.MultiDiscrete([3, 2], start=[5, 0]),
                rest=spaces.Tuple([spaces.MultiBinary(1), spaces.Discrete(3, start=-1)]),
            ),
            "joint": spaces.MultiDiscrete([3, 2]),
            "calls": spaces.Dict(function=spaces.Discrete(3), screen=spaces.MultiDiscrete([3, 2])),
            "alternatives": spaces.Discrete(9, start=1),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.deal()

    def deal(self):
        self.place = int(self.np_random.integers(6))
        self.point, screen = [self.place % 3, self.place // 3], np.eye(6, dtype=np.uint8)[self.place].reshape(2, 3)
        self.mask = {
            "nested": {"point": None, "rest": (None, np.array([1, 1, 0]))},
            "joint": (self.place + 1) % 6 != np.arange(6).reshape(2, 3).T,
            "calls": {"function": np.array([1, 0, 1]), "screen": None},
            "alternatives": np.arange(9) != 7,
        }[self.kind]
        return {"screen": screen}, {"action_mask": self.mask}

    def step(self, action):
        if self.kind == "nested":
            assert action["rest"][1] != 1
            reward = np.mean(
                [*np.equal(action["point"] - [5, 0], self.point), action["rest"][0][0], -action["rest"][1]]
            )
        elif self.kind == "joint":
            assert self.mask[tuple(action)]
            reward = list(action) == self.point
        elif self.kind == "calls":
            assert action["function"] != 1
            reward = action["function"] == 2 and list(action["screen"]) == self.point
        else:
            assert action != 8
            reward = action == self.place + 1
        self.steps += 1
        observation, info = self.deal()
        return observation, float(reward), self.steps == 3, False, info


for _kind in ("nested", "joint", "calls", "alternatives"):
    gymnasium.register(f"Guess-{_kind}-v0", Guess, kwargs={"kind": _kind})


def config_for(kind, head):
    return tfq.Config(
        **(MIXED if kind in ("calls", "alternatives") else {}),
        **{"head": head, "double": True, "dueling": True, "n_step": 2, "prioritized": True, "gamma": 0.3},
        **{"atoms": 11, "v_min": 0.0, "v_max": 2.0, "quantiles": 4, "hidden": [32], "learning_rate": 1e-2},
        **{"steps": 4_000, "num_envs": 8, "steps_per_round": 3, "batch_size": 32, "learning_starts": 200},
        **{"epsilon": 0.5, "replay_capacity": 2_000, "eval_steps": 500, "stop_return": 3.0},
    )


class TrainingTest(modes.TestCase):
    @parameterized.parameters(("nested", "c51"), ("joint", "iqn"), ("calls", "qr"), ("alternatives", "c51"))
    def test_the_export_plays_perfectly(self, kind, head):
        folder, env = Path(self.get_temp_dir(), kind + head), f"Guess-{kind}-v0"
        folder.mkdir()
        config_for(kind, head).save(folder / "config.toml")
        trained = commands.run("train", env, "--config", folder / "config.toml", "--out", folder / "run")
        self.assertEqual(trained.status, 0, trained.err)
        self.assertEqual(json.loads(commands.run("evaluate", folder / "run", "--json").out)["mean"], 3)
