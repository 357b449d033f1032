"""The `plot` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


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
