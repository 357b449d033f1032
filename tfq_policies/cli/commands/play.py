"""The `play` command."""

from typing import Annotated

from typer import Option

from tfq_policies.cli import startup
from tfq_policies.cli.options import Folder
from tfq_policies.runs import run_folder


def play(
    folder: Folder,
    env: Annotated[
        str | None, Option(metavar="ID", help="The game; by default the run's, unless that names a module.")
    ] = None,
    seat: Annotated[int, Option(min=0, metavar="N", help="Your seat. In most games, seat 0 moves first.")] = 0,
    seed: Annotated[int | None, Option(min=0, metavar="S", help="The same seed gives the same deal.")] = None,
) -> None:
    """Play a turn-based game against the exported policy, in the terminal."""
    run_folder.find_export(folder)
    startup.load_libraries()
    from tfq_policies.cli import terminal_game
    from tfq_policies.training import evaluate, tasks

    if env and ":" in env:
        startup.allow_local_modules()
    policy, source, config = evaluate.subject(folder, env, {})
    terminal_game.play(policy, tasks.evaluation_source(source, config), seat, seed)
