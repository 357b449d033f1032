import contextlib
import io
from unittest import mock

from PIL import Image
from rich.console import Console

from tests.cli.commands import run
from tests.training import runs
from tfq_policies import Config
from tfq_policies.cli import progress
from tfq_policies.cli.plot import learning_curves
from tfq_policies.errors import RunFolderError
from tfq_policies.runs.metrics import MetricsFile, Report
from tfq_policies.runs.run_folder import RunFolder


def report(steps, episode_return, eval_return=None):
    return Report(steps, 0, steps / 100, 100.0, 1, episode_return, 1.0, None, eval_return, 0.5)


class PlotTest(runs.RunTest):
    def write_run(self, name, reports, **settings):
        with contextlib.closing(RunFolder(self.scratch / name)) as folder:
            folder.begin("CartPole-v1", Config(**settings))
        metrics = MetricsFile(folder.metrics)
        for row in reports:
            metrics.add(row)
        return folder.path

    def test_averages_seeds_and_keeps_experiments_apart(self):
        folders = [
            self.write_run("a", [report(10, 1), report(20, None), report(30, 3, eval_return=8)], seed=0),
            self.write_run("b", [report(10, 3), report(20, 6), report(30, 5), report(40, 9)], seed=1),
            self.write_run("_$other", [report(10, -1)], gamma=0.5),
        ]
        figure = learning_curves(folders)
        training, evaluation, *_ = figure.axes
        curves = [line.get_xydata().tolist() for line in training.lines]
        self.assertEqual(curves, [[[10, 2], [20, 4], [30, 4]], [[10, -1]]])
        labels = [text.get_text() for text in figure.legends[0].get_texts()]
        self.assertRegex("\n".join(labels), r"mean of 2 runs.*\n.*_\$other")
        self.assertEqual([line.get_xydata().tolist() for line in evaluation.lines], [[[30, 8]]])

    def test_draws_a_run_that_is_still_writing(self):
        folder = self.write_run("a", [report(10, 1), report(20, 2)])
        with (folder / "metrics.jsonl").open("a") as file:
            file.write('{"steps": 3')
        self.assertEqual(run("plot", folder).status, 0)
        with Image.open(folder / "curves.png") as picture:
            self.assertEqual(picture.format, "PNG")

    def test_says_why_it_cannot_draw(self):
        folder = self.write_run("a", [])
        with self.assertRaisesRegex(RunFolderError, "no episode has ended"):
            learning_curves([folder])
        with (folder / "metrics.jsonl").open("a") as file:
            file.write("nonsense\n")
        with self.assertRaisesRegex(RunFolderError, "Line 1 of .*metrics.jsonl is damaged"):
            learning_curves([folder])


class ProgressTest(runs.RunTest):
    def show(self, is_terminal):
        """Returns the output for reports that come a second apart."""
        console = Console(file=io.StringIO(), force_terminal=is_terminal, force_interactive=is_terminal, width=100)
        with mock.patch.object(progress, "time") as clock:
            clock.monotonic.return_value = 0
            with progress.ProgressDisplay(console, 10_000) as display:
                for second in range(1, 11):
                    clock.monotonic.return_value = second
                    display(report(100 * second, second if second < 10 else None))
        return console.file.getvalue()

    def test_a_log_gets_a_plain_line_now_and_then(self):
        self.assertEqual(
            self.show(is_terminal=False).splitlines(),
            [
                "500/10,000  return 5.0  100 steps/s  0:01:35 left",
                "1,000/10,000  return 9.0  100 steps/s  0:01:30 left",
            ],
        )

    def test_a_terminal_gets_a_bar(self):
        self.assertRegex(self.show(is_terminal=True), "━.*300/10,000  return 3.0  100 steps/s  0:01:37 left")
