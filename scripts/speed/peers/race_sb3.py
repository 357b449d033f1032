"""Races Stable-Baselines3's DQN, or SBX's: `python -m scripts.speed.peers.race_sb3 LIBRARY RACE SEED`.

It prints a line of JSON after each evaluation, one once the model is saved, and one with its score on fresh episodes.
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path

import gymnasium
import torch
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from scripts.speed.peers.races import FRESH_EPISODES, FRESH_SEED, RACES
from scripts.speed.peers.run_sb3 import Convolutions

_EVAL_EPISODES = 10
# For each race: the length that the schedules follow, the steps between evaluations, and the settings. They are the
# RL Zoo's for CartPole and LunarLander, and those of MinAtar's paper (Young and Tian, 2019) for Breakout.
_PUBLISHED = {
    "cartpole": (
        50_000,
        2_048,
        {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1_000}
        | {"target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
        | {"exploration_fraction": 0.16, "exploration_final_eps": 0.04},
    ),
    "lander": (
        100_000,
        5_000,
        {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}
        | {"target_update_interval": 250, "train_freq": 4, "gradient_steps": -1}
        | {"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
    ),
    "breakout": (
        5_000_000,
        10_000,
        {"learning_rate": 2.5e-4, "batch_size": 32, "buffer_size": 100_000, "learning_starts": 5_000}
        | {"target_update_interval": 1_000, "train_freq": 1, "gradient_steps": 1}
        | {"exploration_fraction": 0.02, "exploration_final_eps": 0.1},
    ),
}


def say(**figures: float) -> None:
    print(json.dumps(figures), flush=True)


class StopAt(BaseCallback):
    """Reports each evaluation, and ends the run at the first that reaches `score`."""

    def __init__(self, score: float) -> None:
        super().__init__()
        self._score = score

    def _on_step(self) -> bool:
        say(steps=self.model.num_timesteps, best=float(self.parent.best_mean_reward))
        return self.parent.last_mean_reward < self._score


def network(library: str, name: str) -> dict:
    if name != "breakout":
        return {"net_arch": [256, 256]}
    if library == "sbx":  # It has no convolutions for so small a picture.
        return {"net_arch": [128, 128]}
    return {
        "net_arch": [128],
        "features_extractor_class": Convolutions,
        "features_extractor_kwargs": {"conv": [[16, 3, 1]], "channels_first": False},
        "optimizer_class": torch.optim.RMSprop,
        "optimizer_kwargs": {"alpha": 0.95, "centered": True, "eps": 0.01},
    }


def main(library: str, name: str, seed: int) -> None:
    race, (steps, eval_steps, settings) = RACES[name], _PUBLISHED[name]

    def make() -> gymnasium.Env:
        return gymnasium.make(race.env, disable_env_checker=True)

    algorithm = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[library]).DQN
    model = algorithm("MlpPolicy", make(), **settings, policy_kwargs=network(library, name), seed=seed, device="cpu")
    evaluation = EvalCallback(
        make_vec_env(make, _EVAL_EPISODES, seed + 1_000),
        callback_after_eval=StopAt(race.score),
        n_eval_episodes=_EVAL_EPISODES,
        eval_freq=eval_steps,
        verbose=0,
    )
    model.learn(steps, evaluation, log_interval=None)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
    say(steps=model.num_timesteps, saved=True, reached=bool(evaluation.best_mean_reward >= race.score))
    say(fresh=float(evaluate_policy(model, make_vec_env(make, 20, FRESH_SEED), FRESH_EPISODES)[0]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
