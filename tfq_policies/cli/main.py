"""The commands. Each checks what it can before it imports TensorFlow, which takes seconds."""

import contextlib
import enum
import faulthandler
import gc
import json
import os
import re
import secrets
import shlex
import sys
import time
import traceback
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from tfq_policies.cli import startup
from tfq_policies.cli.options import Assignments, ConfigFile, EnvId, Expose
from tfq_policies.cli.progress import ProgressDisplay
from tfq_policies.errors import EnvironmentFault, TfqError
from tfq_policies.runs import resuming, run_folder, settings
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training.interruption import Interrupted

app = typer.Typer(
    help="Train, evaluate, export and plot Q-learning agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The folder of a run, or of an exported policy.")]


class Format(enum.StrEnum):
    SAVED_MODEL = "saved_model"
    TFLITE = "tflite"


def _console() -> Console:
    """Returns a console that prints paths and ids as they are."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def _fresh_folder(env: str) -> Path:
    name = re.sub(r"[^\w.-]", "-", env.rpartition(":")[2])[:100]
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


@app.command()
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
    console, plan = _console(), None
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
            result = (plan or job).train(env, chosen, folder.path, resume=resume, on_report=display)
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


@app.command()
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


@app.command()
def export(
    folder: Folder,
    kind: Annotated[Format, Option("--format", help="A SavedModel folder, or one LiteRT file.")] = Format.SAVED_MODEL,
    out: Annotated[
        Path | None, Option(metavar="PATH", help="Where to write; by default DIR/policy or DIR/policy.tflite.")
    ] = None,
) -> None:
    """Copy the run's best policy, or convert it for LiteRT."""
    source = run_folder.find_export(folder)
    startup.load_libraries()
    if kind is Format.TFLITE:
        from tfq_policies.export.tflite import export_tflite

        out = out or source.resolve().with_name(f"{source.resolve().name}.tflite")
        with startup.held_back_stderr():  # The converter narrates its work.
            export_tflite(source, out)
    else:
        from tfq_policies.export.saved_model import copy_export

        out = out or source
        copy_export(source, out)
    print(f"The policy is in {out}")


@app.command()
def plot(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs. Seeds of one experiment are averaged.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="A .png, .svg or .pdf; by default curves.png in the first DIR."),
    ] = None,
) -> None:
    """Draw the learning curves of one run or several."""
    from tfq_policies.cli.plot import plot as write_plot

    out = out or folders[0] / "curves.png"
    write_plot(folders, out)
    print(f"Wrote {out}")


def _origin(error: TfqError) -> str:
    """Returns a line that says where an environment's own code raised, if it did."""
    if not isinstance(error, EnvironmentFault) or error.__cause__ is None or isinstance(error.__cause__, ImportError):
        return ""
    frame = traceback.extract_tb(error.__cause__.__traceback__)[-1]
    return f"\n  at {frame.filename}:{frame.lineno}, in {frame.name}"


def main() -> None:
    """Runs a command. An error that names its cause is printed without a traceback, and the exit status is 1."""
    # A crash in native code must show even while standard error is held back.
    faulthandler.enable(os.dup(2), all_threads=False)
    try:
        app(prog_name="tfq-policies")
    except TfqError as error:
        print(f"Error: {error}{_origin(error)}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Spares the interpreter a last collection of TensorFlow's graphs.
