"""Runs the cases that need two logical devices in a process of their own."""

import subprocess
import sys
from pathlib import Path

from tests.modes import TestCase


class MirroredTest(TestCase):
    def test_cases(self):
        cases = Path(__file__).with_name("mirrored_cases.py")
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(cases)]
        done = subprocess.run(command, cwd=cases.parents[2], capture_output=True, text=True, timeout=300)
        self.assertEqual(done.returncode, 0, done.stdout[-5000:])
