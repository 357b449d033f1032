"""The `export` command."""

import enum
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from tfq_policies.cli import startup
from tfq_policies.cli.options import Folder
from tfq_policies.errors import ConfigError
from tfq_policies.runs import notes, run_folder
from tfq_policies.system import atomic, stderr


class Format(enum.StrEnum):
    SAVED_MODEL = "saved_model"
    TFLITE = "tflite"


def export(
    folder: Folder,
    kind: Annotated[Format, Option("--format", help="A SavedModel folder, or one LiteRT file.")] = Format.SAVED_MODEL,
    out: Annotated[
        Path | None, Option(metavar="PATH", help="Where to write; by default DIR/policy or DIR/policy.tflite.")
    ] = None,
    latest: Annotated[bool, Option("--latest", help="Take the newest checkpoint's weights. It needs --out.")] = False,
) -> None:
    """Copy the run's policy, or convert it for LiteRT."""
    source = run_folder.find_export(folder)
    if latest and not out:
        raise ConfigError("--latest needs --out, since the run keeps its own choice of policy.")
    weights = notes.latest_weights(run_folder.RunFolder(folder)) if latest else None
    default = source.resolve().with_name(f"{source.resolve().name}.tflite") if kind is Format.TFLITE else source
    out = atomic.local_path(out or default)
    startup.load_libraries()
    from tfq_policies.export.saved_model import copy_export

    if kind is Format.SAVED_MODEL:
        copy_export(source, out, weights)
    else:
        from tfq_policies.export.tflite import export_tflite

        with tempfile.TemporaryDirectory() as scratch, stderr.held_back():  # The converter narrates its work.
            if latest:
                copy_export(source, source := Path(scratch, "policy"), weights)
            export_tflite(source, out)
    print(f"The policy is in {out}")
