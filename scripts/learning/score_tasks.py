"""Registers the tasks of scores.py that Gymnasium lacks: MinAtar's games, and `ConnectFour-v0`."""

import gymnasium
import numpy as np


class ConnectFour(gymnasium.Env):
    """PettingZoo's game against a uniformly random player. A coin decides who starts, and an illegal move raises."""

    def __init__(self) -> None:
        from pettingzoo.classic.connect_four.connect_four import raw_env

        self._game = raw_env()
        self.observation_space = self._game.observation_space("player_0")
        self.action_space = self._game.action_space("player_0")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._game.reset()
        self._player = self._game.possible_agents[self.np_random.integers(2)]
        return self._answer(), {}

    def step(self, action):
        self._game.step(int(action))
        observation = self._answer()
        return observation, self._game.rewards[self._player], self._game.terminations[self._player], False, {}

    def _answer(self) -> dict:
        """Lets the opponent move if it is to, and returns what the player sees."""
        mover = self._game.agent_selection
        if mover != self._player and not self._game.terminations[mover]:
            self._game.step(int(self.np_random.choice(np.flatnonzero(self._game.observe(mover)["action_mask"]))))
        return self._game.observe(self._player)


gymnasium.register("ConnectFour-v0", ConnectFour)
for name, game in {"Breakout": "breakout", "SpaceInvaders": "space_invaders"}.items():
    gymnasium.register(
        f"MinAtar/{name}-v1", "minatar.gym:BaseEnv", kwargs={"game": game, "use_minimal_action_set": True}
    )
