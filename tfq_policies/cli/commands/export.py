"""The `export` command."""

import enum
from pathlib import Path
from typing import Annotated

from typer import Option

from tfq_policies.cli import startup
from tfq_policies.cli.options import Folder
from tfq_policies.runs import run_folder


class Format(enum.StrEnum):
    SAVED_MODEL = "saved_model"
    TFLITE = "tflite"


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
