"""Stable-Baselines3's DQN."""

import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from scripts.speed.peers import tasks
from scripts.speed.peers.meter import Meter
from scripts.speed.peers.rows import Row


class Convolutions(BaseFeaturesExtractor):
    """The workload's `conv` layers. Stacked frames have their channels first, and other images last."""

    def __init__(self, space: gymnasium.spaces.Box, conv: list[list[int]], channels_first: bool) -> None:
        self._order = (0, 1, 2, 3) if channels_first else (0, 3, 1, 2)
        example = torch.zeros(1, *space.shape).permute(self._order)
        layers, channels = [], example.shape[1]
        for filters, kernel, stride in conv:
            layers += [torch.nn.Conv2d(channels, filters, kernel, stride), torch.nn.ReLU()]
            channels = filters
        layers = torch.nn.Sequential(*layers, torch.nn.Flatten())
        super().__init__(space, layers(example).shape[1])
        self.layers = layers

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations.permute(self._order))


class Ticks(BaseCallback):
    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self._meter = meter

    def _on_rollout_start(self) -> None:
        if self.model._n_updates:
            self._meter.tick(self.model.num_timesteps, self.model._n_updates)

    def _on_step(self) -> bool:
        return True


def make_model(algorithm: type, row: Row, seed: int):
    """Returns the workload as Stable-Baselines3's DQN or SBX's, which takes the same arguments."""
    settings = row.settings()
    network = {"net_arch": settings["hidden"]}
    if settings["conv"]:
        network["features_extractor_class"] = Convolutions
        network["features_extractor_kwargs"] = {"conv": settings["conv"], "channels_first": settings["frame_stack"] > 1}
    return algorithm(
        "MlpPolicy",
        tasks.stack_frames(tasks.make(row.task), settings["frame_stack"]),
        learning_rate=settings["learning_rate"],
        buffer_size=settings["replay_capacity"],
        learning_starts=settings["learning_starts"],
        batch_size=settings["batch_size"],
        gamma=settings["gamma"],
        train_freq=settings["steps_per_round"],
        gradient_steps=settings["updates_per_round"],
        target_update_interval=settings["target_update_steps"],
        exploration_initial_eps=settings["epsilon"],
        exploration_final_eps=settings["epsilon"],
        policy_kwargs=network,
        seed=seed,
        device="cpu",
        # SBX does not clip gradients.
        **({"max_grad_norm": settings["max_gradient_norm"]} if algorithm is DQN else {}),
    )


def train(row: Row, meter: Meter, seed: int, algorithm: type = DQN) -> None:
    make_model(algorithm, row, seed).learn(10**8, Ticks(meter), log_interval=None)
