"""Stands in for a slow simulator."""

import time

import gymnasium


class Waiting(gymnasium.Wrapper):
    """Waits 5 ms in each step, without using the CPU."""

    def step(self, action):
        time.sleep(0.005)
        return super().step(action)
