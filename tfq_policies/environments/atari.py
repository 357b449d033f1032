"""Atari games with the standard preprocessing, which ale-py does itself."""

from typing import Any

import gymnasium
import numpy as np


class AtariGame(gymnasium.Env):
    """One game as 84x84 grey frames, each the maximum of the last two of four (Mnih et al., 2015).

    Frames are not stacked here, so that a replay stores each once. `options` are those of ale-py's `AtariVectorEnv`.
    """

    def __init__(self, env_id: str, **options: Any) -> None:
        self.render_mode = "rgb_array"
        self._game = gymnasium.make_vec(env_id, 1, "vector_entry_point", stack_num=1, num_threads=1, **options)
        frame = self._game.single_observation_space.sample()[0]
        self.observation_space = gymnasium.spaces.Box(0, 255, frame.shape, np.uint8)
        self.action_space = self._game.single_action_space
        self._has_ended = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if self._has_ended and seed is None:
            # Left to restart itself, a game with `episodic_life` goes on to its next life.
            frame, *_, info = self.step(np.zeros(self.action_space.shape or ()))
            return frame, info
        frames, info = self._game.reset(seed=seed)
        self._frame, self._has_ended = frames[0, 0], False
        return self._frame, {"lives": info["lives"].item()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames, *outcome, info = self._game.step(np.array([action], self.action_space.dtype))
        reward, terminated, truncated = (value.item() for value in outcome)
        self._frame, self._has_ended = frames[0, 0], terminated or truncated
        return self._frame, float(reward), terminated, truncated, {"lives": info["lives"].item()}

    def render(self) -> Any:
        """Returns what the agent sees."""
        return np.broadcast_to(np.atleast_3d(self._frame), (*self._frame.shape[:2], 3))

    def close(self) -> None:
        self._game.close()
