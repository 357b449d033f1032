"""The order of a run: when to learn, evaluate, report, checkpoint and export."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from tf_agents.policies import tf_policy

from tfq_policies.errors import ClusterError, DivergenceError, EnvironmentFault, RunFolderError
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.notes import Progress
from tfq_policies.runs.run_folder import Score
from tfq_policies.training import warm_start
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.evaluation import Evaluation
from tfq_policies.training.interruption import Interruption, Slices
from tfq_policies.training.run_writer import RunWriter
from tfq_policies.training.selection import Selection
from tfq_policies.training.snapshots import Snapshots
from tfq_policies.training.task import Task

type OnReport = Callable[[Report], object]
type Callback = Callable[[tf_policy.TFPolicy, Report], object]

_AUTO_EVAL_STEPS = 10_000
_SNAPSHOTS_IN_A_RUN, _MOST_STEPS_BETWEEN_SNAPSHOTS = 20, 10_000
# A slow environment is checkpointed by the time too, unless checkpoints would then take over a twentieth of it.
_SECONDS_BETWEEN_CHECKPOINTS, _TIMES_A_CHECKPOINT = 300, 20


class Trainer:
    """Runs a task to its last step. What it learns, and which policy it exports, never depends on the time.

    Attributes:
        score: The exported policy's, once `run` has returned, if the task is evaluated.
    """

    def __init__(
        self,
        task: Task,
        best: BestPolicy,
        writer: RunWriter,
        resume: bool = False,
        on_report: OnReport | None = None,
        callback: Callback | None = None,
    ) -> None:
        self._task, self._learner, self._config = task, task.learner, task.learner.config
        self._best, self._writer, self._on_report, self._callback = best, writer, on_report, callback
        self._note = note = writer.restore() if resume else None
        if note is None and self._config.start_from:
            warm_start.load(self._learner, self._config.start_from, task.exported_policy)
        self.steps = self._saved_steps = note.steps if note else 0
        self.score: Score | None = None
        self._reported_steps = note.reported_steps if note else 0
        self._eval_steps = _AUTO_EVAL_STEPS if self._config.eval_steps == "auto" else self._config.eval_steps
        self._loop = task.start(note is not None)
        self._interruption = Interruption()
        self._selection = Selection(task, best, self._interruption.check, note.evaluated_steps if note else 0)
        self._snapshots = Snapshots(
            [*self._learner.updater.agent.learned_variables(), *self._learner.policy.variables()]
        )
        self._started = time.perf_counter() - (note.seconds if note else 0.0)
        self._lap = (self.steps, self.seconds)
        self._save_by = self.seconds + _SECONDS_BETWEEN_CHECKPOINTS if self._config.checkpoint_steps else math.inf
        self._is_stopped = False

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def run(self) -> None:
        with self._interruption:
            try:
                if self._is_finished_in_format_1():
                    self._writer.export(self.steps)  # It may be in service, so only more training may change it.
                else:
                    self._train()
                    self._finish()
                self._loop.finish()
            except KeyboardInterrupt, ClusterError:
                self._save()
                raise
            except (EnvironmentFault, DivergenceError) as fault:
                with contextlib.suppress(RunFolderError):  # The fault is the cause to name.
                    self._rescue(fault)
                raise
            self._interruption.check()

    def _is_finished_in_format_1(self) -> bool:
        is_evaluated = self._task.evaluate is not None and self._best.steps is not None
        is_finished = self._reported_steps >= self._config.steps
        return self._note is not None and self._note.format_version == 1 and is_evaluated and is_finished

    def _train(self) -> None:
        config, selection = self._config, self._selection
        if self._note:
            selection.score_again()
        elif config.start_from:
            selection.evaluate(0)  # So that the run never exports a policy that is clearly worse than its start.
        periods = [period for period in (config.report_steps, self._eval_steps, config.checkpoint_steps) if period]
        snapshot_steps = min(config.steps // _SNAPSHOTS_IN_A_RUN + 1, _MOST_STEPS_BETWEEN_SNAPSHOTS)
        slices = Slices(self._loop.run, config.learning_starts)
        self._is_stopped = selection.is_solved()
        while self.steps < config.steps and not self._is_stopped:
            self._interruption.check()
            if self._is_due(self._eval_steps) and selection.is_affordable(self.steps):
                self._report(evaluate=True)
            elif self._is_due(config.report_steps) or self._is_due(self._eval_steps):
                self._report(evaluate=False)
            elif self._is_due(config.checkpoint_steps, self._saved_steps) or self.seconds > self._save_by:
                self._save()
            else:
                before = self.steps
                until = min(config.steps, *((before // period + 1) * period for period in periods))
                self.steps = slices.advance(before, until)
                if self._is_due(snapshot_steps, before):
                    self._loop.settle()
                    self._snapshots.take()

    def _finish(self) -> None:
        self._loop.settle()
        if self._reported_steps < self.steps:
            self._report(evaluate=True)
        if result := self._selection.conclude(self.steps):
            self.score = Score(self._best.steps or 0, result.mean, result.std, result.count)
        self._save()
        self._writer.finish(self.score)

    def _is_due(self, period: int, since: int | None = None) -> bool:
        """Says whether the clock has passed a multiple of `period`, by default since the last report."""
        return period > 0 and self.steps // period > (self._reported_steps if since is None else since) // period

    def _report(self, evaluate: bool) -> None:
        self._loop.settle()
        speed = round((self.steps - self._lap[0]) / (self.seconds - self._lap[1]), 1) or None
        result = self._selection.evaluate(self.steps) if evaluate else None
        figures = self._task.take_statistics() | (_columns(result) if result else {})
        updates = int(self._learner.updater.agent.update_count.numpy())
        report = Report(self.steps, updates, round(self.seconds, 3), speed, **figures)
        self._writer.add(report)
        self._reported_steps = self.steps
        self._is_stopped = evaluate and self._selection.is_solved()
        try:
            if self._on_report:
                self._on_report(report)
            if self._callback and self._callback(self._learner.policy, report):
                self._is_stopped = True
        except Exception, SystemExit:
            self._save()
            raise
        self._lap = (self.steps, self.seconds)

    def _save(self) -> None:
        self._loop.settle()
        started = self.seconds
        try:
            self._checkpoint()
        except RunFolderError:
            with contextlib.suppress(RunFolderError):  # An export is far smaller, and may still fit.
                self._writer.export(self.steps)
            raise
        self._writer.export(self.steps)
        if self._config.checkpoint_steps:
            wait = max(_SECONDS_BETWEEN_CHECKPOINTS, _TIMES_A_CHECKPOINT * (self.seconds - started))
            self._save_by = self.seconds + wait

    def _checkpoint(self) -> None:
        self.steps = self._saved_steps = int(self._learner.counters.steps())
        self._writer.checkpoint(Progress(self.steps, self._reported_steps, self.seconds, self._selection.played_steps))

    def _rescue(self, fault: Exception) -> None:
        """Leaves a checkpoint of what is sound, so that no experience is lost."""
        if isinstance(fault, EnvironmentFault):
            self._task.recover()
            self._save()
            return
        self._snapshots.go_back()
        self._task.take_statistics()  # The last losses were on their way to infinity.
        self._checkpoint()
        if self._best.steps is not None:
            self._writer.export(self.steps)


def _columns(result: Evaluation) -> dict[str, Any]:
    """Returns the fields of a `Report` that describe an evaluation."""
    returns = {"eval_return": result.mean, "eval_std": result.std} if result.count else {}
    return returns | {"eval_cut_short": result.cut_short, "eval_figures": dict(result.figures) or None}
