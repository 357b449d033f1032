"""The `evaluate` command."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tfq_policies.cli import startup
from tfq_policies.cli.options import Assignments, Folders
from tfq_policies.cli.progress import comparison
from tfq_policies.errors import ConfigError
from tfq_policies.runs import run_folder, settings, statistics

if TYPE_CHECKING:
    from tfq_policies.training.evaluation import Evaluation


def evaluate(
    folders: Folders,
    env: Annotated[
        str | None, Option(metavar="ID", help="The environment; by default the run's, unless that is a module:Id.")
    ] = None,
    assignments: Assignments = None,
    episodes: Annotated[int, Option(min=1, metavar="N", help="Episodes to play.")] = 100,
    seed: Annotated[int, Option(min=0, metavar="S", help="The same seed gives the same episodes.")] = 0,
    max_episode_steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Cut an episode short here; by default where the run does.")
    ] = None,
    opponent: Annotated[
        str | None, Option(metavar="WHO", help="For a game: random, self, mcts:N with N simulations, or another run.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    gif: Annotated[Path | None, Option(metavar="FILE", dir_okay=False, help="Also record an episode.")] = None,
    record: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Write the episodes as a log: .npz, .csv or .parquet.")
    ] = None,
) -> None:
    """Play exported policies. Print each one's mean return and spread, and the interquartile mean of several."""
    overrides = dict(map(settings.parse_assignment, assignments or ()))
    folders = run_folder.with_seeds(folders)
    for folder in folders:
        run_folder.find_export(folder)
    env_ids = [env or run_folder.stored_environment(folder) for folder in folders]
    if len(set(env_ids)) > 1:
        raise ConfigError(f"The runs are on different environments: {', '.join(sorted(set(env_ids)))}. Give --env.")
    if (gif or record) and len(folders) > 1:
        raise ConfigError(f"{'--gif' if gif else '--record'} records one run. Give only one.")
    # Whatever the environment prints must stay out of the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        startup.load_libraries()
        from tfq_policies.training.evaluate import evaluate as play

        if ":" in env_ids[0] or overrides:
            startup.allow_local_modules()
        if gif:
            # Drawing needs no screen and no sound card, and pygame complains of each that it lacks.
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
            os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            from tfq_policies.cli import recording

            recording.record(folders[0], env, overrides, seed, max_episode_steps, gif)
        options = {"max_episode_steps": max_episode_steps, "opponent": opponent, "record": record, **overrides}
        results = [play(folder, env, episodes, seed, **options) for folder in folders]

    means = [result.mean for result in results]
    if as_json:
        runs = [{"environment": env_ids[0], **_fields(result)} for result in results]
        iqm, *interval = map(float, statistics.estimate(means))
        named = [{"folder": str(folder), **run} for folder, run in zip(folders, runs, strict=True)]
        print(json.dumps(runs[0] if len(runs) == 1 else {"iqm": iqm, "interval": interval, "runs": named}))
        return
    for folder, result in zip(folders, results, strict=True):
        print(f"{env_ids[0] if len(folders) == 1 else folder}: {result.summary()}")
    if len(results) > 1:
        print(comparison(means))
    for path in filter(None, (gif, record)):
        print(f"Wrote {path}")


def _fields(result: Evaluation) -> dict[str, Any]:
    from tfq_policies.training.matches import Match

    spread = {"std": result.std, "min": min(result.returns), "max": max(result.returns)}
    fields = {"mean": result.mean, **spread, "episodes": result.count, **vars(result)}
    del fields["figures"]
    return fields | (result.tally() | {"score": result.score} if isinstance(result, Match) else {})
