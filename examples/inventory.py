"""Learns when a shop should reorder, serves the policy from LiteRT, and compares it with the textbook (s, S) rule.

The shop is an ordinary Gymnasium environment whose mask rules out orders that would not fit on the shelf. Training
uses the default settings. The rule cannot see that demand peaks at the weekend, and the learnt policy can.
Serving needs `pip install ai-edge-litert`.
"""

import argparse
import itertools
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import tfq_policies as tfq

SHELF, CASE, DAYS = 32, 4, 56
ORDERS = np.arange(0, SHELF + 1, CASE)
MEAN_DEMAND = [1, 1, 2, 2, 5, 10, 7]  # Monday to Sunday.
MARGIN, DELIVERY_FEE, NIGHTLY_COST = 2.0, 6.0, 0.25


class Shop(gymnasium.Env):
    """Each morning the shop orders whole cases, which arrive the next morning. Demand that it cannot meet is lost."""

    def __init__(self):
        features = spaces.Dict(stock=spaces.Box(0, SHELF, (1,), np.float32), weekday=spaces.Discrete(7))
        self.observation_space = spaces.Dict(observation=features, action_mask=spaces.MultiBinary(len(ORDERS)))
        self.action_space = spaces.Discrete(len(ORDERS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = 0, 0
        return self.observe(), {}

    def step(self, action):
        if self.stock + ORDERS[action] > SHELF:
            raise ValueError(f"{ORDERS[action]} more do not fit beside {self.stock}.")
        sold = min(self.stock, self.np_random.poisson(MEAN_DEMAND[self.day % 7]))
        profit = MARGIN * sold - NIGHTLY_COST * (self.stock - sold) - DELIVERY_FEE * (action > 0)
        self.stock += ORDERS[action] - sold
        self.day += 1
        return self.observe(), profit, False, self.day == DAYS, {}

    def observe(self):
        features = {"stock": np.array([self.stock], np.float32), "weekday": self.day % 7}
        return {"observation": features, "action_mask": (self.stock + ORDERS <= SHELF).astype(np.int8)}


def mean_profit(decide, seeds):
    """Plays an episode for each seed. A seed fixes the demand, so every policy meets the same customers."""
    shop, total = Shop(), 0.0
    for seed in seeds:
        observation, _ = shop.reset(seed=seed)
        for _ in range(DAYS):
            observation, profit, *_ = shop.step(decide(observation))
            total += profit
    return total / len(seeds)


def textbook_rule(low, high):
    """When the stock is at most `low`, orders as many cases as keep it within `high`."""

    def decide(observation):
        (stock,) = observation["observation"]["stock"]
        return int(high - stock) // CASE if stock <= low else 0

    return decide


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--out", type=Path, default=Path("runs/inventory"), help="A new folder for the run.")
    arguments = parser.parse_args()

    tfq.train(Shop, out=arguments.out, steps=arguments.steps)
    tfq.export_tflite(arguments.out / "policy", arguments.out / "policy.tflite")
    policy = tfq.load_policy(arguments.out / "policy.tflite")

    # The rule gets its best thresholds. Both policies are then scored on episodes that neither was chosen on.
    thresholds = itertools.combinations(range(0, SHELF + 1, 2), 2)
    best = max(thresholds, key=lambda pair: mean_profit(textbook_rule(*pair), range(20)))
    seeds = range(1000, 1200)
    print(f"Profit of the best (s, S) rule, {best}: {mean_profit(textbook_rule(*best), seeds):.1f}")
    print(f"Profit of the learnt policy: {mean_profit(lambda seen: policy.act(seen).action, seeds):.1f}")


if __name__ == "__main__":
    main()
