"""Times each feature of the defaults, switched off or on, through each interface, and prints a Markdown table."""

import argparse
import functools

import gymnasium
import numpy as np

import tfq_policies as tfq
from scripts.speed.interfaces import CART_POLE, COMPILED, measured, through_q_learner, through_train

DEFAULTS = tfq.Config(eval_steps=0, checkpoint_steps=0)
FEATURES = {
    "The defaults": {},
    "Without normalisation": {"normalize_observations": False, "normalize_rewards": False},
    "Without Muon and its depth": {"muon": False},
    "Without held actions, novelty, gap, recency and fitted traces": {"epsilon": 0.1},
    "Without lambda-returns": {"td_lambda": "off"},
    "With priorities": {"prioritized": True},
    "With C51": {"head": "c51"},
    "With an LSTM of 64": {"lstm_size": 64},
}
SMALL_ONLY = ("With C51", "With an LSTM of 64")  # With so many actions, one round takes most of a minute.


class ManyActions(gymnasium.Env):
    """Has 10,000 actions, a tenth of them legal, and costs almost nothing to step."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, [100]), gymnasium.spaces.Discrete(10_000)
    MASKS = np.random.default_rng(0).random([64, 10_000]) < 0.1

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.np_random.random(100, np.float32), {"action_mask": self.MASKS[self.np_random.integers(64)]}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, info = self.reset()
        return observation, float(observation[action % 100]), bool(observation[0] < 0.02), False, info


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["small", "large"])
    parser.add_argument("--rows", type=int, nargs="*", default=range(len(FEATURES)), help="counted from 0")
    options = parser.parse_args()
    is_small = options.size == "small"
    make = CART_POLE if is_small else ManyActions
    ways = {"`train`": functools.partial(through_train, make), "`QLearner`": functools.partial(through_q_learner, make)}
    if is_small:
        tfq.use_one_thread()
        ways["`train`, compiled"] = functools.partial(through_train, COMPILED)
    print(f"| Steps a second | {' | '.join(ways)} |\n{'|---' * (1 + len(ways))}|")
    for name, settings in (list(FEATURES.items())[row] for row in options.rows):
        if is_small or name not in SMALL_ONLY:
            speeds = [
                measured(functools.partial(way, DEFAULTS.replace(**settings)), 3 if is_small else 1)
                for way in ways.values()
            ]
            print(f"| {name} | {' | '.join(f'{float(f"{each:.2g}"):,.0f}' for each in speeds)} |", flush=True)


if __name__ == "__main__":
    main()
