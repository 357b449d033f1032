"""Learns to heat an office, where one action sets four radiators and the shutters, and compares it with a timer.

The action is a `Dict` with 162 combinations. Each of its five elements becomes a branch (an action head) with Q-values
of its own, so the network has 14 outputs. That needs no setting.
"""

import argparse

import gymnasium
import numpy as np
from gymnasium import spaces

import tfq_policies as tfq  # Selects Keras 2, so it comes before TF-Agents.

# isort: split
from tf_agents.trajectories import restart

ROOMS, HOURS, COMFORT = 4, 72, 20.0
OPENS, CLOSES = np.array([7, 8, 10, 13]), np.array([15, 17, 18, 21])
LEAKS, SUN_GAINS = np.array([0.12, 0.08, 0.08, 0.12]), np.array([2.0, 1.0, 0.5, 0.0])


class Office(gymnasium.Env):
    """A step is an hour. Heat costs money, and so does each degree by which an occupied room is too cold.

    A radiator is off, low or high. Open shutters let the sun in, and more heat out.
    """

    def __init__(self):
        self.observation_space = spaces.Dict(
            rooms=spaces.Box(-20, 60, (ROOMS,)), outside=spaces.Box(-20, 60, (1,)), hour=spaces.Discrete(24)
        )
        self.action_space = spaces.Dict(radiators=spaces.MultiDiscrete([3] * ROOMS), open_shutters=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rooms, self.outside, self.time = self.np_random.uniform(10, 20, ROOMS), self.np_random.uniform(0, 12), 0
        return self.observe(), {}

    def step(self, action):
        radiators, is_open = action["radiators"], action["open_shutters"]
        sun = max(0.0, np.sin((self.time - 6) * np.pi / 12))
        lost = LEAKS * (1 + 0.5 * is_open) * (self.rooms - self.outside)
        self.rooms = self.rooms + 2.0 * radiators + is_open * sun * SUN_GAINS - lost
        self.outside = np.clip(self.outside + self.np_random.normal(0, 0.3), -5, 15)
        self.time += 1
        occupied = (self.time % 24 >= OPENS) & (self.time % 24 < CLOSES)
        cost = 0.5 * radiators.sum() + np.maximum(COMFORT - self.rooms, 0)[occupied].sum()
        return self.observe(), -cost, False, self.time == HOURS, {}

    def observe(self):
        return {"rooms": np.float32(self.rooms), "outside": np.float32([self.outside]), "hour": self.time % 24}


def timer(observation):
    """Heats a cold room from three hours before it opens until it closes, and opens the shutters around noon."""
    hour, rooms = observation["hour"], observation["rooms"]
    is_on = (hour >= OPENS - 3) & (hour < CLOSES - 1)
    return {"radiators": is_on * np.digitize(COMFORT - rooms, [-1.5, 0.5]), "open_shutters": int(10 <= hour <= 14)}


def mean_cost(decide, episodes=100):
    office, total = Office(), 0.0
    for seed in range(episodes):
        observation, _ = office.reset(seed=seed)
        for _ in range(HOURS):
            observation, reward, *_ = office.step(decide(observation))
            total -= reward
    return total / episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    policy = tfq.CompiledPolicy(tfq.train(Office, steps=parser.parse_args().steps).policy)

    print(f"Cost with the timer: {mean_cost(timer):.1f}")
    print(f"Cost with the learnt policy: {mean_cost(lambda seen: policy.action(restart(seen)).action):.1f}")


if __name__ == "__main__":
    main()
