"""The Gymnasium environments that every library is given."""

import gymnasium
import numpy as np

FRAME_SIDE = 84


def make(task: str) -> gymnasium.Env:
    """Makes `minatar`, `atari` (single frames, which each library stacks in its own way) or a Gymnasium id."""
    if task == "minatar":
        from minatar.gym import BaseEnv

        return BaseEnv("breakout", use_minimal_action_set=True)
    if task == "atari":
        from PIL import Image

        def shrink(frame: np.ndarray) -> np.ndarray:
            return np.asarray(Image.fromarray(frame).resize((FRAME_SIDE, FRAME_SIDE), Image.Resampling.BOX))

        space = gymnasium.spaces.Box(0, 255, (FRAME_SIDE, FRAME_SIDE), np.uint8)
        env = gymnasium.make("ale_py:ALE/Pong-v5", obs_type="grayscale", disable_env_checker=True)
        return gymnasium.wrappers.TransformObservation(env, shrink, space)
    return gymnasium.make(task, disable_env_checker=True)


def stack_frames(env: gymnasium.Env, count: int) -> gymnasium.Env:
    """Stacks frames along a new first axis, if `count` is more than 1."""
    return gymnasium.wrappers.FrameStackObservation(env, count) if count > 1 else env
