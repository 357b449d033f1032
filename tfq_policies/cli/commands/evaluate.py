"""The `evaluate` command."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from tfq_policies.cli import startup
from tfq_policies.cli.options import Folder
from tfq_policies.runs import run_folder


def evaluate(
    folder: Folder,
    env: Annotated[
        str | None, Option(metavar="ID", help="The environment; by default the run's, unless that is a module:Id.")
    ] = None,
    episodes: Annotated[int, Option(min=1, metavar="N", help="Episodes to play.")] = 100,
    seed: Annotated[int, Option(min=0, metavar="S", help="The same seed gives the same episodes.")] = 0,
    max_episode_steps: Annotated[int, Option(min=1, metavar="N", help="Cut an episode short here.")] = 10_000,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    gif: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also record an episode.")] = None,
) -> None:
    """Play the exported policy. Print its mean return, the spread and the number of episodes."""
    export, env = run_folder.find_export(folder), env or run_folder.stored_environment(folder)
    # Whatever the environment prints must stay out of the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        startup.load_libraries()
        from tfq_policies.export.saved_model import load_policy
        from tfq_policies.training import evaluation

        if ":" in env:
            startup.allow_local_modules()
        policy = load_policy(export)
        result = evaluation.evaluate(policy, env, episodes, seed, max_episode_steps=max_episode_steps)
        if gif:
            # Drawing needs no screen and no sound card, and pygame complains of each that it lacks.
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
            os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            from tfq_policies.cli import recording

            recording.record(policy, env, seed, max_episode_steps, gif)
    low, high = min(result.returns), max(result.returns)
    if as_json:
        summary = {"environment": env, "mean": result.mean, "std": result.std, "min": low, "max": high}
        print(json.dumps({**summary, "episodes": result.count, **vars(result)}))
        return
    print(f"{env}: mean return {result.mean:.2f}, std {result.std:.2f} ({low:g} to {high:g}), {result.count} episodes")
    if result.cut_short:
        print(f"{result.cut_short} of them were cut short at {max_episode_steps:,} steps (--max-episode-steps).")
    if gif:
        print(f"Wrote {gif}")
