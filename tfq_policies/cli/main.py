"""The entry point, which gathers the commands."""

import faulthandler
import gc
import os
import sys
import traceback

import typer

from tfq_policies.cli.commands import estimate, evaluate, export, fit, play, plot, train
from tfq_policies.errors import EnvironmentFault, TfqError

app = typer.Typer(
    help="Train, evaluate, export and plot Q-learning agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(play.play)
app.command()(fit.fit)
app.command()(estimate.estimate)
app.command()(export.export)
app.command()(plot.plot)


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
