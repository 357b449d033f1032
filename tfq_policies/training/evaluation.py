"""Measures a policy's returns over whole episodes."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np

from tfq_policies.environments.base import FIRST, IDLE, LAST, EnvBatch
from tfq_policies.environments.registry import TENSOR_ENVIRONMENTS
from tfq_policies.environments.sources import Source, open_batch
from tfq_policies.environments.tensor.base import TensorEnvironment
from tfq_policies.errors import EnvironmentFault
from tfq_policies.training import policy_runner
from tfq_policies.training.policy_runner import Policy, PolicyRunner

MAX_EPISODE_STEPS = 10_000

# With this many, the environments cost more than the call to the policy that they share.
_MOST_PYTHON_ENVS = 10
_MOST_TENSOR_ENVS = 1024
_EVALUATION_STREAM = 0x6576616C


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The undiscounted return and the length of each episode. `cut_short` of them were stopped for their length."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    cut_short: int
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(self.returns)

    @property
    def mean(self) -> float:
        return math.fsum(self.returns) / self.count

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(np.std(self.returns))

    def summary(self) -> str:
        """Returns the figures in words."""
        extremes = f"{min(self.returns):g} to {max(self.returns):g}"
        cut = f"\n{self.cut_short} of them were cut short at {max(self.lengths):,} steps (--max-episode-steps)."
        spread = f"std {self.std:.2f} ({extremes}), {self.count} episodes"
        return f"mean return {self.mean:.2f}, {spread}{cut if self.cut_short else ''}"

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:g}, std={self.std:g}, count={self.count}, cut_short={self.cut_short})"


def batch_for(policy: Policy, env: Source, episodes: int) -> EnvBatch:
    """Opens as many environments as make an evaluation cheapest."""
    is_tensor = isinstance(env, TensorEnvironment) or (isinstance(env, str) and env in TENSOR_ENVIRONMENTS)
    most = _MOST_TENSOR_ENVS if is_tensor else _MOST_PYTHON_ENVS
    rounds = math.ceil(episodes / most) if policy_runner.takes_batches(policy) else episodes
    return open_batch(env, math.ceil(episodes / rounds))


def check_step(env_batch: EnvBatch, step: list[np.ndarray], goes_on: np.ndarray) -> None:
    """Refuses what training would. The episodes of the copies that `goes_on` marks need another action."""
    if not all(np.isfinite(leaf).all() for leaf in step[3:] if leaf.dtype.kind == "f"):
        fault = "an observation that is NaN or infinite"
    elif not np.isfinite(step[1]).all():
        fault = "a reward that is NaN or infinite"
    elif (goes_on & ~env_batch.has_legal_action(step)).any():
        fault = "a mask with no legal action, on a step that does not end the episode"
    else:
        return
    raise EnvironmentFault(f"In evaluation, the environment gave {fault}.")


class Evaluator:
    """Plays the same seeded episodes on each call with the same `stream`, on the policy's present weights.

    The environments play in rounds of one episode each, so short episodes are not favoured.
    """

    def __init__(
        self, policy: Policy, env_batch: EnvBatch, episodes: int, seed: int, max_episode_steps: int = MAX_EPISODE_STEPS
    ) -> None:
        self.env_batch = env_batch
        self._runner = PolicyRunner(policy, env_batch)
        self._episodes, self._seed, self._max_episode_steps = episodes, seed, max_episode_steps

    def __call__(self, on_step: Callable[[], None] = lambda: None, stream: int = 0, episodes: int = 0) -> Evaluation:
        """`on_step` is called after each reset and step of the environments."""
        # Its own stream keeps these episodes apart from those of a training run with the same seed.
        seeds, episodes = np.random.default_rng([self._seed, _EVALUATION_STREAM + stream]), episodes or self._episodes
        rounds = [
            self._play(int(seeds.integers(2**31)), min(self.env_batch.size, episodes - played), on_step)
            for played in range(0, episodes, self.env_batch.size)
        ]
        returns, lengths, unfinished = map(np.concatenate, zip(*rounds, strict=True))
        return Evaluation(tuple(returns.tolist()), tuple(lengths.tolist()), int(unfinished.sum()))

    def _play(self, seed: int, count: int, on_step: Callable[[], None]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the return and length of an episode in each of the first `count` copies, and if it was cut short."""
        size = self.env_batch.size
        returns, lengths, ended = np.zeros(size), np.zeros(size, np.int64), np.arange(size) >= count
        self._runner.start(seed)
        step = self.env_batch.reset(seed)
        on_step()
        while (playing := ~ended & (lengths < self._max_episode_steps)).any():
            check_step(self.env_batch, step, playing & (step[0] != IDLE))
            step = self.env_batch.step(self._runner(step))
            moved = playing & (step[0] != IDLE) & (step[0] != FIRST)
            np.add(returns, step[1], out=returns, where=moved)
            lengths += moved
            ended |= moved & (step[0] == LAST)
            on_step()
        check_step(self.env_batch, step, playing)
        return returns[:count], lengths[:count], ~ended[:count]
