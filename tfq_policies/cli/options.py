"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

EnvId = Annotated[
    str, Argument(metavar="ENV", help="A Gymnasium id, module:Id, xla/NAME, pettingzoo/ID or open_spiel/GAME.")
]
Folder = Annotated[Path, Argument(metavar="DIR", help="The folder of a run, or of an exported policy.")]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Runs, or a folder that `train --seeds` wrote.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="TOML settings, in place of the task's preset.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
Expose = Annotated[
    bool, Option("--expose", help="Let a server that has no authentication listen on every network interface.")
]
