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

from tfq_policies.cli import startup
from tfq_policies.cli.options import Assignments, ConfigFile, EnvId, Expose
from tfq_policies.cli.progress import ProgressDisplay, plain_console
from tfq_policies.errors import TfqError
from tfq_policies.runs import resuming, settings
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training.interruption import Interrupted


def _fresh_folder(env: str) -> Path:
    name = re.sub(r"[^\w.-]", "-", env.rpartition(":")[2])[:100]
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def train(
    env: EnvId,
    config: ConfigFile = None,
    assignments: Assignments = None,
    steps: Annotated[str | None, Option(metavar="N", help="Environment steps to train for, in all.")] = None,
    seed: Annotated[str | None, Option(metavar="S", help="The seed of everything random.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run's folder; by default a new one in runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out, with its settings.")] = False,
    expose: Expose = False,
) -> None:
    """Train an agent, and export its best policy to DIR/policy. It joins the cluster in TF_CONFIG, if there is one."""
    flags = [f"{key}={text}" for key, text in (("steps", steps), ("seed", seed)) if text is not None]
    overrides = dict(map(settings.parse_assignment, [*(assignments or ()), *flags]))
    console, plan = plain_console(), None
    if os.environ.get("TF_CONFIG"):
        from tfq_policies.distributed import Plan

        plan = Plan(expose, console.print)
        if plan.is_follower:
            startup.load_libraries(plan.connect)
            startup.allow_local_modules()
            plan.train(env)
            return
    folder = RunFolder(out or _fresh_folder(env))
    chosen = resuming.choose_config(env, config, overrides, folder if out or not resume else None, resume)
    doing = "Resuming" if folder.holds_run() else "There is no run to resume. Training" if resume else "Training"
    console.print(f"{doing} {env} for {chosen.steps:,} steps in {folder.path}")
    startup.import_libraries()
    from tfq_policies.cli import threads
    from tfq_policies.training import job

    startup.allow_local_modules()
    startup.load_libraries(plan.connect if plan else threads.setup_for(env, chosen))
    display = ProgressDisplay(console, chosen.steps)
    try:
        with display:
            result = (plan or job).train(env, config, folder.path, resume=resume, on_report=display, **overrides)
    except (KeyboardInterrupt, TfqError) as error:
        if isinstance(error, KeyboardInterrupt):
            console.print(str(error) or "Stopped.")
        # A resume that was refused would only be refused again.
        if display.has_reports or isinstance(error, KeyboardInterrupt):
            for newest in resuming.checkpoints_in(folder.checkpoints)[-1:]:
                flags_to_go_on = shlex.join(["--resume", "--out", str(folder.path)])
                console.print(f"The newest checkpoint is at {int(newest.name):,} steps. Go on with {flags_to_go_on}")
        if isinstance(error, Interrupted):
            raise typer.Exit(128 + error.number) from None
        raise
    assert result is not None
    console.print(f"Trained for {result.steps:,} steps in {result.seconds:.1f} s.")
    if result.best_return is not None:
        console.print(f"The best evaluation was at {result.best_steps:,} steps: return {result.best_return:.2f}.")
    console.print(f"The policy is in {folder.policy}")
