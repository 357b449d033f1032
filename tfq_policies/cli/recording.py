"""Records an episode as a GIF."""

import contextlib
from pathlib import Path
from typing import Any

from PIL import Image

from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import RunFolderError
from tfq_policies.system import atomic
from tfq_policies.training import evaluate, tasks
from tfq_policies.training.evaluation import Evaluator

MOST_STEPS = 1_000

_LONGEST_SIDE = 600
# A short episode is slowed down so that it can be followed.
_MILLISECONDS_IN_ALL, _QUICKEST_FRAME, _SLOWEST_FRAME = 5_000, 20, 250


def record(
    folder: Path, env_id: str | None, settings: dict[str, Any], seed: int, max_episode_steps: int | None, out: Path
) -> None:
    """Writes one episode of the policy in `folder` to `out`, but no more than `MOST_STEPS` steps of it."""
    if not atomic.is_free_or(atomic.local_path(out), lambda start: start.startswith(b"GIF8")):
        raise RunFolderError(f"{out} exists and is not a GIF, so it is left as it is. Choose a new path.")
    policy, env, config = evaluate.subject(folder, env_id, settings)
    source = tasks.evaluation_source(env, config, render=True)
    frames: list[Image.Image] = []
    with contextlib.closing(open_batch(source, 1, seed, render=True)) as env_batch:

        def capture() -> None:
            frame = Image.fromarray(env_batch.render().astype("uint8"))
            frame.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))

        Evaluator(policy, env_batch, 1, seed, min(max_episode_steps or MOST_STEPS, MOST_STEPS))(
            capture, evaluate.STREAM
        )
    duration = min(max(_MILLISECONDS_IN_ALL // len(frames), _QUICKEST_FRAME), _SLOWEST_FRAME)
    with atomic.replacing(out) as new:
        frames[0].save(new, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
