"""The races to a score: each task, its score, and the peers that run in it."""

from dataclasses import dataclass
from pathlib import Path

SETTINGS = Path(__file__).parent.parent / "races"
FRESH_EPISODES, FRESH_SEED = 100, 12_345
REAL_BREAKOUT = "scripts.learning.minatar_ids:MinAtar/Breakout-v1"


@dataclass(frozen=True)
class Race:
    """Ours trains on `env`, and is scored on `scored_on`. A peer is stopped after `limit` seconds.

    `peers` gives each one's thread setting, which is its best on the same kind of network.
    """

    title: str
    env: str
    score: float
    peers: dict[str, str]
    limit: int
    scored_on: str = ""


RACES = {
    "cartpole": Race("CartPole to 475", "CartPole-v1", 475, {"sb3": "default", "sbx": "pinned"}, 120),
    "lander": Race("LunarLander to 200", "LunarLander-v3", 200, {"sb3": "default", "sbx": "pinned"}, 300),
    "breakout": Race("MinAtar Breakout to 15", REAL_BREAKOUT, 15, {"sb3": "default", "sbx": "pinned"}, 200),
    "breakout-xla": Race(
        "MinAtar Breakout, compiled, to 18", "xla/MinAtar-Breakout", 18, {"pqn": "default"}, 900, REAL_BREAKOUT
    ),
}
