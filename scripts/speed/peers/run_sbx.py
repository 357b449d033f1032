"""SBX's DQN: Stable-Baselines3's loop around JAX."""

from sbx import DQN

from scripts.speed.peers import run_sb3, tasks
from scripts.speed.peers.meter import Meter
from scripts.speed.peers.rows import Row


def train(row: Row, meter: Meter, seed: int) -> None:
    run_sb3.train(row, meter, seed, DQN)


def predict(row: Row, meter: Meter, seed: int) -> None:
    model = run_sb3.make_model(DQN, row, seed)
    observation, _ = tasks.make(row.task).reset(seed=seed)
    meter.time_calls(lambda: model.predict(observation, deterministic=True))
