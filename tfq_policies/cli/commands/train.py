"""The `train` command."""

import os
import re
import secrets
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tfq_policies.cli import seed_runs, startup
from tfq_policies.cli.options import Assignments, ConfigFile, EnvId, Expose
from tfq_policies.cli.progress import ProgressDisplay, plain_console, summary
from tfq_policies.errors import ConfigError, TfqError
from tfq_policies.runs import notes, resuming, settings
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training.interruption import Interrupted


def train(
    env: EnvId,
    config: ConfigFile = None,
    assignments: Assignments = None,
    steps: Annotated[str | None, Option(metavar="N", help="Environment steps to train for, in all.")] = None,
    seed: Annotated[str | None, Option(metavar="S", help="The seed of everything random.")] = None,
    seeds: Annotated[str | None, Option(metavar="0-4", help="Train a run for each seed, in DIR/seed-S.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run's folder; by default a new one in runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out, with its settings.")] = False,
    start_from: Annotated[Path | None, Option(metavar="DIR", help="Begin with the weights of another run.")] = None,
    data: Annotated[str | None, Option(metavar="FILE", help="Put this log in the replay first.")] = None,
    actors: Annotated[int, Option(min=0, metavar="N", help="Step the environments in N processes, on Ray.")] = 0,
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="Place the actors on this Ray cluster.")] = None,
    expose: Expose = False,
) -> None:
    """Train an agent, and export its policy to DIR/policy. It joins the cluster in TF_CONFIG, if there is one."""
    flags = {
        "steps": steps,
        "seed": seed,
        "start_from": start_from and repr(str(start_from)),
        "data": data and repr(data),
    }
    assignments = [*(assignments or ()), *(f"{key}={text}" for key, text in flags.items() if text is not None)]
    overrides = dict(map(settings.parse_assignment, assignments))
    console, plan, is_in_cluster = plain_console(), None, bool(os.environ.get("TF_CONFIG"))
    folder = RunFolder(out or fresh_folder(env))
    if seeds is not None:
        if "seed" in overrides or actors or address or is_in_cluster:
            raise ConfigError("--seeds cannot be combined with a seed, with actors or with a cluster in TF_CONFIG.")
        if resume and not out:
            raise ConfigError("To resume the runs, give their folder with --out.")
        raise typer.Exit(seed_runs.train(env, config, assignments, seed_runs.parse(seeds), folder, resume, console))
    if actors or address or is_in_cluster:
        from tfq_policies.distributed import Plan

        plan = Plan(actors=actors, address=address, expose=expose, on_notice=console.print)
        if plan.is_follower:
            startup.load_libraries()
            plan.connect()
            startup.allow_local_modules()
            plan.train(env)
            return
    chosen = resuming.choose_config(env, config, overrides, folder if out or not resume else None, resume)
    doing = "Resuming" if folder.holds_run() else "There is no run to resume. Training" if resume else "Training"
    has_preset = not (config or folder.holds_run()) and resuming.preset_for(env)
    startup.load_libraries()
    from tfq_policies.training import game_defaults, job

    startup.allow_local_modules()
    chosen = chosen if is_in_cluster else game_defaults.for_id(chosen, env)
    console.print(f"{doing} {env} for {chosen.steps:,} steps in {folder.path}" + ", on its preset" * bool(has_preset))
    if plan and is_in_cluster:
        plan.connect()
    display = ProgressDisplay(console, chosen.steps)
    try:
        with display:
            result = (plan or job).train(env, config, folder.path, resume=resume, on_report=display, **overrides)
    except (KeyboardInterrupt, TfqError) as error:
        if isinstance(error, KeyboardInterrupt):
            console.print(str(error) or "Stopped.")
        # A resume that was refused would only be refused again.
        if display.has_reports or isinstance(error, KeyboardInterrupt):
            for newest in notes.checkpoints_in(folder.checkpoints)[-1:]:
                again = {"--out": folder.path, "--actors": actors, "--address": address}
                words = shlex.join(str(word) for flag, value in again.items() if value for word in (flag, value))
                console.print(f"The newest checkpoint is at {int(newest.name):,} steps. Go on with --resume {words}")
        if isinstance(error, Interrupted):
            raise typer.Exit(128 + error.number) from None
        raise
    assert result is not None
    console.print(f"Trained for {result.steps:,} steps in {result.seconds:.1f} s.")
    if score := folder.score():
        console.print(summary(score))
    console.print(f"The policy is in {folder.policy}")


def fresh_folder(env: str) -> Path:
    name = re.sub(r"[^\w.-]", "-", env.rpartition(":")[2])[:100]
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
