"""The `plot` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tfq_policies.cli.options import Folders
from tfq_policies.runs import run_folder


def plot(
    folders: Folders,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="A .png, .svg or .pdf; by default curves.png in the first DIR."),
    ] = None,
) -> None:
    """Draw the learning curves and diagnostics of one run or several. Seeds of one experiment share a curve."""
    from tfq_policies.cli.plot import plot as write_plot

    out = out or folders[0] / "curves.png"
    write_plot(run_folder.with_seeds(folders), out)
    print(f"Wrote {out}")
