"""The `fit` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tfq_policies.cli import log_options, startup
from tfq_policies.cli.commands.train import fresh_folder
from tfq_policies.cli.options import Assignments, ConfigFile
from tfq_policies.cli.progress import plain_console
from tfq_policies.data.columns import Columns
from tfq_policies.runs import resuming, settings
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training.interruption import Interrupted


def fit(
    data: log_options.Data,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run's folder; by default a new one in runs/.")] = None,
    observation: log_options.Observation = None,
    action: log_options.Action = None,
    reward: log_options.Reward = None,
    terminated: log_options.Terminated = None,
    truncated: log_options.Truncated = None,
    episode: log_options.Episode = None,
    time: log_options.Time = None,
    mask: log_options.Mask = None,
    category: log_options.Category = None,
    ignore: log_options.Ignore = None,
    env: Annotated[str | None, Option(metavar="ID", help="An environment whose spaces the policy should have.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    steps: Annotated[str | None, Option(metavar="N", help="Updates to make; by default more for a larger log.")] = None,
    seed: Annotated[str | None, Option(metavar="S", help="The seed of everything random.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out, with its settings.")] = False,
    start_from: Annotated[Path | None, Option(metavar="DIR", help="Begin with the weights of another run.")] = None,
) -> None:
    """Learn a policy from logged steps, and export it to DIR/policy."""
    from tfq_policies.data import sources

    flags = {"steps": steps, "seed": seed, "start_from": start_from and repr(str(start_from))}
    assignments = [*(assignments or ()), *(f"{key}={text}" for key, text in flags.items() if text is not None)]
    overrides = dict(map(settings.parse_assignment, assignments))
    console, folder = plain_console(), RunFolder(out or fresh_folder(Path(data).stem))
    # Settings that cannot work are refused before a large log is read.
    resuming.choose_config(None, config, overrides, folder if out or not resume else None, resume)
    columns = Columns(observation, action, reward, terminated, truncated, episode, time, mask, category, ignore)
    log = sources.read_log(data, columns.over(folder.path) if resume else columns)
    console.print(sources.describe(log))
    startup.load_libraries()
    from tfq_policies.training.fit import fit as learn

    startup.allow_local_modules()

    def show(report: Report) -> None:
        if report.eval_figures and report.figures:
            mean, low, high = (report.eval_figures[name] for name in ("mean", "low", "high"))
            stage = f"{report.steps:,} steps, penalty {report.figures['penalty']:g}"
            console.print(f"{stage}: estimated return {mean:.5g} ({low:.5g} to {high:.5g})")

    try:
        result = learn(log, config, folder.path, env=env, resume=resume, on_report=show, **overrides | columns.given())
    except Interrupted as stop:
        console.print(f"{stop} Go on with the same command and --resume.")
        raise typer.Exit(128 + stop.number) from None
    console.print(f"The weights of step {result.best_steps:,} have the highest lower bound.")
    console.print(result.estimate.summary())
    console.print(f"The policy is in {folder.policy}")
