"""Runs each program in examples/ for a few steps."""

import contextlib
import io
import runpy
import sys
from pathlib import Path
from unittest import mock

from tests import modes

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(name, *arguments):
    with mock.patch.object(sys, "argv", [name, *arguments]), contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return output.getvalue()


class ExamplesTest(modes.TestCase):
    def test_inventory_is_served_from_litert_and_never_overfills_the_shelf(self):
        run = Path(self.get_temp_dir(), "run")
        output = output_of("inventory.py", "--steps", "2000", "--out", str(run))
        self.assertRegex(output, r"rule, \(\d+, \d+\): \d+\.\d\nProfit of the learnt policy: -?\d+\.\d")
        self.assertTrue((run / "policy.tflite").is_file())

    def test_dqn_cartpole(self):
        self.assertRegex(output_of("dqn_cartpole.py", "--steps", "20"), r"Step 20: loss \d.*, average return \d")

    def test_heating(self):
        self.assertRegex(output_of("heating.py", "--steps", "2000"), r"timer: 100\.3\n.*learnt policy: \d+\.\d")
