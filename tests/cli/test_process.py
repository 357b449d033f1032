"""What only a process of its own can show."""

import os
import signal
import subprocess
import sys
import time

from absl.testing import parameterized

from tests.training import runs
from tests.training.runs import PLAIN

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; from tfq_policies.cli.main import main; main()"


class ProcessTest(runs.RunTest):
    @parameterized.parameters(
        (0, "evaluate", "--help"),
        (0, "--resume", "train", "--help"),
        (1, "Did you mean 'gamma'", "train", "Taxi-v4", "--set", "gama=1"),
    )
    def test_answers_without_tensorflow(self, status, words, *arguments):
        done = subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments], capture_output=True, text=True)
        self.assertEqual(done.returncode, status)
        self.assertIn(words, done.stdout + done.stderr)

    def test_starts_without_noise_and_checkpoints_on_sigterm_inside_xla(self):
        # No row or checkpoint is due for hours, so the signal has to reach a loop that runs inside XLA.
        config = self.scratch / "long.toml"
        PLAIN.replace(steps=1e12, xla=True, checkpoint_steps=0, report_steps=1e12).save(config)
        command = [sys.executable, "-m", "tfq_policies", "train", "xla/CartPole-v1", "--config", config]
        quieteners = ("TF_CPP_MIN_LOG_LEVEL", "PYGAME_HIDE_SUPPORT_PROMPT", "PYTHONWARNINGS")
        environment = {name: value for name, value in os.environ.items() if name not in quieteners}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, "--out", self.out], env=environment, **pipes) as process:
            while not (self.out / "tensorboard").exists() and process.poll() is None:
                time.sleep(0.1)
            time.sleep(1)
            process.send_signal(signal.SIGTERM)
            try:
                out, err = process.communicate(timeout=120)
            finally:
                process.kill()
        self.assertEqual((process.returncode, err), (128 + signal.SIGTERM, ""))
        (steps,) = runs.checkpoint_steps(self.out)
        opening = "^Training .*\nInputs: .*\nActions: .*\nNetwork: .*\n"
        self.assertRegex(out, f"{opening}Stopped by SIGTERM.\nThe newest checkpoint is at {steps:,} steps.*\n$")
        self.assertTrue((self.out / "policy/saved_model.pb").exists())
