"""Trains on tasks of the suite, and prints a line for each run: its return, its score and its CPU time.

    python -m scripts.learning.suite tuning --seeds 100 --set novelty=0
    python -m scripts.learning.suite held-out --seeds 0 1 2 --library ppo

A score is 0 for random play and 1 for the best. The peers need `sb3-contrib` and SciPy in place of this package.
"""

import argparse
import statistics
import time
from typing import Any

import numpy as np

from scripts.learning.tasks import HELD_OUT, TASKS, TUNING, Act


def ours(task: Any, seed: int, steps: int, assignments: list[str]) -> Act:
    import tfq_policies as tfq
    from tfq_policies.runs import settings

    policy = tfq.train(task.make, seed=seed, steps=steps, **dict(map(settings.parse_assignment, assignments))).policy
    from tf_agents.trajectories import time_step

    compiled = tfq.CompiledPolicy(policy)

    def act(observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        # Each size of batch compiles, so all are padded to a few.
        rows = np.arange(-(-len(observations) // 100) * 100) % len(observations)
        seen = observations[rows] if masks is None else {"observation": observations[rows], "action_mask": masks[rows]}
        return compiled.action(time_step.restart(seen, len(rows))).action[: len(observations)]

    return act


def peer(library: str, task: Any, seed: int, steps: int) -> Act:
    """MaskablePPO with VecNormalize, or Stable-Baselines3's DQN, on their defaults and one thread."""
    import gymnasium
    import torch
    from sb3_contrib import MaskablePPO
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    if library == "dqn":
        model = DQN("MlpPolicy", task.make(), seed=seed).learn(steps)
        return lambda observations, masks: model.predict(observations, deterministic=True)[0]

    class Masked(gymnasium.Wrapper):
        def reset(self, **options: Any) -> Any:
            *_, self.info = result = super().reset(**options)
            return result

        def step(self, action: Any) -> Any:
            *_, self.info = result = super().step(action)
            return result

        def action_masks(self) -> np.ndarray:
            count = np.sum(getattr(self.action_space, "nvec", getattr(self.action_space, "n", 0)))
            return self.info.get("action_mask", np.ones(count, bool))

    env = DummyVecEnv([lambda: Masked(task.make())])
    env = VecNormalize(env, norm_obs=isinstance(env.observation_space, gymnasium.spaces.Box))
    ppo = MaskablePPO("MlpPolicy", env, seed=seed).learn(steps)
    return lambda seen, masks: ppo.predict(env.normalize_obs(seen), action_masks=masks, deterministic=True)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=["tuning", "held-out", *TASKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--library", choices=["ours", "ppo", "dqn"], default="ours")
    options = parser.parse_args()
    if options.library == "ours":
        import tfq_policies

        tfq_policies.use_one_thread()
    medians = []
    for name in (name for word in options.tasks for name in {"tuning": TUNING, "held-out": HELD_OUT}.get(word, [word])):
        task, scores = TASKS[name], []
        for seed in options.seeds:
            started = time.process_time()
            if options.library == "ours":
                act = ours(task, seed, options.steps, options.set)
            else:
                act = peer(options.library, task, seed, options.steps)
            seconds, earned = time.process_time() - started, task.mean_return(act)
            scores.append((earned - task.random) / (task.best - task.random))
            print(
                f"{name:14} seed {seed:<3} return {earned:9.4g}  score {scores[-1]:6.3f}  {seconds:3.0f} s", flush=True
            )
        medians.append(statistics.median(scores))
    print(f"Of the tasks' medians, the mean is {statistics.mean(medians):.3f} and the least {min(medians):.3f}.")


if __name__ == "__main__":
    main()
