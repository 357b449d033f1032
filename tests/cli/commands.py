"""Runs the command line in this process, which spares each test the import of TensorFlow."""

import contextlib
import io
import sys
from typing import NamedTuple
from unittest import mock

from tfq_policies.cli import main, startup


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.multiple(sys, argv=["tfq-policies", *map(str, arguments)], path=list(sys.path)),
        mock.patch.multiple(main, faulthandler=mock.DEFAULT, gc=mock.DEFAULT),
        mock.patch.object(startup, "load_libraries"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main.main()
        except SystemExit as stop:
            return Outcome(stop.code, out.getvalue(), err.getvalue())
    raise AssertionError("The command set no exit status.")
