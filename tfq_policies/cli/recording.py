"""Records an episode as a GIF."""

import contextlib
from pathlib import Path

from PIL import Image

from tfq_policies.environments.sources import Source, open_batch
from tfq_policies.system import atomic
from tfq_policies.training.evaluation import Evaluator
from tfq_policies.training.policy_runner import Policy

MOST_STEPS = 1_000

_LONGEST_SIDE = 600
# A short episode is slowed down so that it can be followed.
_MILLISECONDS_IN_ALL, _QUICKEST_FRAME, _SLOWEST_FRAME = 5_000, 20, 250


def record(policy: Policy, env: Source, seed: int, max_episode_steps: int, out: Path) -> None:
    """Writes one episode to `out`, but no more than `MOST_STEPS` steps of it."""
    frames: list[Image.Image] = []
    with contextlib.closing(open_batch(env, 1, seed, render=True)) as env_batch:

        def capture() -> None:
            frame = Image.fromarray(env_batch.render().astype("uint8"))
            frame.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))

        Evaluator(policy, env_batch, 1, seed, min(max_episode_steps, MOST_STEPS))(capture)
    duration = min(max(_MILLISECONDS_IN_ALL // len(frames), _QUICKEST_FRAME), _SLOWEST_FRAME)
    with atomic.replacing(out) as new:
        frames[0].save(new, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
