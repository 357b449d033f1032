"""What is compared: the libraries, their thread settings and the rows of the table."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).parent.parent / "workloads"
OURS, AGAIN = "ours", "again"


@dataclass(frozen=True)
class Library:
    """Its runner of equal work is the module `run_<key>`. Each of `threads` is tried, and the best is kept."""

    title: str
    packages: tuple[str, ...]
    threads: tuple[str, ...]
    is_in_peer_environment: bool = True


LIBRARIES = {
    OURS: Library("tfq_policies", ("tensorflow",), ("default", "one"), is_in_peer_environment=False),
    AGAIN: Library("tfq_policies, run again", ("tensorflow",), ("default",), is_in_peer_environment=False),
    "tf_agents": Library("TF-Agents", ("tf-agents",), ("default", "pinned"), is_in_peer_environment=False),
    "sb3": Library("Stable-Baselines3", ("stable-baselines3", "torch"), ("default", "one")),
    "sbx": Library("SBX", ("sbx-rl", "jax"), ("default", "pinned")),
    "jax_scan": Library("JAX scan", ("jax", "gymnax", "flashbax", "optax"), ("default", "pinned")),
    "pqn": Library("PQN", ("jax", "gymnax"), ("default", "pinned")),
}
THREADS = {"default": "default threads", "one": "one thread", "pinned": "pinned to a core"}


@dataclass(frozen=True)
class Row:
    """`job` is `train` or `predict`. `tick_steps` is how often a loop that does not pause is timed."""

    title: str
    job: str
    peers: tuple[str, ...]
    workload: str = "small"
    task: str = "CartPole-v1"
    tick_steps: int = 1024

    @property
    def workload_path(self) -> Path:
        return WORKLOADS / f"{self.workload}.toml"

    def settings(self) -> dict:
        return {"conv": [], "frame_stack": 1, **tomllib.loads(self.workload_path.read_text())}


_ON_GYMNASIUM, _ON_IMAGES = ("tf_agents", "sb3", "sbx"), ("tf_agents", "sb3")
ROWS = {
    "small": Row("small, Gymnasium CartPole", "train", _ON_GYMNASIUM),
    "zoo": Row("zoo, Gymnasium CartPole", "train", _ON_GYMNASIUM, "zoo"),
    "small-xla": Row("small, compiled CartPole", "train", ("jax_scan",), "small", "xla/CartPole-v1", 4096),
    "zoo-xla": Row("zoo, compiled CartPole", "train", ("jax_scan",), "zoo", "xla/CartPole-v1", 2048),
    "minatar": Row("MinAtar Breakout", "train", _ON_IMAGES, "minatar", "minatar", 256),
    "atari": Row("Atari Pong, 84x84x4", "train", _ON_IMAGES, "atari", "atari", 32),
    "predict": Row("One action, 64-wide network (ours: TFLite)", "predict", ("sbx",)),
}
