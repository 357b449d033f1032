"""A whole training run: learn, evaluate, report, checkpoint and export."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tf_agents.policies import tf_policy

from tfq_policies.environments.sources import Source
from tfq_policies.errors import ClusterError, DivergenceError, EnvironmentFault, RunFolderError
from tfq_policies.runs import resuming
from tfq_policies.runs.config import Config
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.env_task import EnvTask, MakeLoop
from tfq_policies.training.interruption import Interruption, Slices
from tfq_policies.training.loops import loop_for
from tfq_policies.training.run_writer import FolderWriter, RunWriter
from tfq_policies.training.task import Task


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` returns.

    Attributes:
        policy: The greedy policy with its best evaluated weights, or its last if evaluation is off.
        best_return: The mean return of that evaluation, which took place at `best_steps`.
        seconds: The time spent training and evaluating, summed over resumes.
    """

    policy: tf_policy.TFPolicy
    steps: int
    seconds: float
    best_return: float | None
    best_steps: int | None
    folder: Path | None
    config: Config = dataclasses.field(repr=False)


def train(
    env: Source,
    config: Config | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    on_report: Callable[[Report], object] | None = None,
    **settings: Any,
) -> Result:
    """Trains a Q-learning agent.

    Args:
        env: An id, a Gymnasium, TF-Agents or tensor environment, or a function that makes one.
        config: A `Config` or a TOML file. By default: the resumed run's, the task's preset, or the defaults.
        out: The folder for metrics, checkpoints and the export. Without it, nothing is written.
        resume: Goes on from the newest checkpoint in `out`, or starts the run if there is none.
        on_report: Is given each row of metrics.
        **settings: Fields of `Config`, which override `config`.

    Raises:
        TfqError: Its message names the cause. The last good checkpoint and export stay usable.
        KeyboardInterrupt: Ctrl-C or SIGTERM arrived, and a checkpoint has been written.
    """
    folder = None if out is None else RunFolder(out)
    return run(env, resuming.choose_config(env, config, settings, folder, resume), folder, resume, on_report)


def run(
    env: Source,
    config: Config,
    folder: RunFolder | None,
    resume: bool,
    on_report: Callable[[Report], object] | None,
    make_loop: MakeLoop = loop_for,
    **options: Any,
) -> Result:
    """Is `train` once the settings are chosen. A distributed run brings a loop of its own."""
    with contextlib.ExitStack() as stack:
        return run_task(EnvTask(env, config, stack, make_loop), folder, resume, on_report, **options)


def run_task(
    task: Task, folder: RunFolder | None, resume: bool = False, on_report: Callable[[Report], object] | None = None
) -> Result:
    """Trains to the last step of any kind of task, and keeps the run in `folder`."""
    learner = task.learner
    best = BestPolicy(learner.policy)
    with contextlib.closing(FolderWriter(folder, task, best) if folder else RunWriter()) as writer:
        job = Job(task, best, writer, on_report, resume)
        writer.begin()
        job.run()
    best.load()
    path = folder.path if folder else None
    return Result(learner.policy, job.steps, job.seconds, best.mean_return, best.steps, path, learner.config)


class Job:
    """Runs a learner to its last step. Whatever happens on the way is decided by the clock of steps alone."""

    def __init__(
        self,
        task: Task,
        best: BestPolicy,
        writer: RunWriter,
        on_report: Callable[[Report], object] | None = None,
        resume: bool = False,
    ) -> None:
        self._task, self._learner, self._best = task, task.learner, best
        self._writer, self._on_report, self._config = writer, on_report, task.learner.config
        if self._config.eval_steps == "auto":
            self._config = self._config.replace(eval_steps=10_000)
        note = writer.restore() if resume else None
        self.steps = self._saved_steps = note.steps if note else 0
        self._reported_steps = note.reported_steps if note else 0
        self._loop = task.start(note is not None)
        self._interruption = Interruption()
        self._started = time.perf_counter() - (note.seconds if note else 0.0)
        self._lap = (self.steps, self.seconds)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def run(self) -> None:
        with self._interruption:
            try:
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

    def _train(self) -> None:
        config = self._config
        periods = [period for period in (config.report_steps, config.eval_steps, config.checkpoint_steps) if period]
        slices = Slices(self._loop.run, config.learning_starts)
        is_solved = self._is_solved()
        while self.steps < config.steps and not is_solved:
            self._interruption.check()
            if self._is_due(config.eval_steps):
                self._report(evaluate=True)
                is_solved = self._is_solved()
            elif self._is_due(config.report_steps):
                self._report(evaluate=False)
            elif self._is_due(config.checkpoint_steps, self._saved_steps):
                self._save()
            else:
                until = min(config.steps, *((self.steps // period + 1) * period for period in periods))
                self.steps = slices.advance(self.steps, until)

    def _finish(self) -> None:
        """Reports the last step. What a longer run would not do here stays out of the checkpoint."""
        if self._is_due(self._config.eval_steps or self._config.report_steps):
            self._report(evaluate=True)
        self._writer.checkpoint(self.steps, self._reported_steps, self.seconds)
        if self._reported_steps < self.steps:
            self._report(evaluate=True)
        self._writer.export(self.steps)

    def _is_due(self, period: int, since: int | None = None) -> bool:
        """Says whether the clock has passed a multiple of `period`, by default since the last report."""
        return period > 0 and self.steps // period > (self._reported_steps if since is None else since) // period

    def _is_solved(self) -> bool:
        best_return = self._best.mean_return
        return best_return is not None and best_return >= self._config.stop_return

    def _report(self, evaluate: bool) -> None:
        speed = round((self.steps - self._lap[0]) / (self.seconds - self._lap[1]), 1) or None
        scores: dict[str, Any] = {}
        if evaluate and self._task.evaluate:
            result = self._task.evaluate(0, self._config.eval_episodes, self._interruption.check)
            scores = {"eval_figures": dict(result.figures) or None}
            if result.count:
                scores |= {"eval_return": result.mean, "eval_std": result.std, "eval_cut_short": result.cut_short}
                self._best.consider(result.mean, self.steps)
        means = self._task.take_statistics()
        updates = int(self._learner.updater.agent.update_count.numpy())
        report = Report(self.steps, updates, round(self.seconds, 3), speed, **means, **scores)
        self._writer.add(report)
        self._reported_steps, self._lap = self.steps, (self.steps, self.seconds)
        try:
            if self._on_report:
                self._on_report(report)
        except Exception, SystemExit:
            self._save()
            raise

    def _save(self) -> None:
        self.steps = self._saved_steps = int(self._learner.counters.steps())
        try:
            self._writer.checkpoint(self.steps, self._reported_steps, self.seconds)
        except RunFolderError:
            with contextlib.suppress(RunFolderError):  # An export is far smaller, and may still fit.
                self._writer.export(self.steps)
            raise
        self._writer.export(self.steps)

    def _rescue(self, fault: Exception) -> None:
        """Keeps what is sound. Diverged weights are not, nor is the state of a tensor environment that failed."""
        if isinstance(fault, EnvironmentFault) and self._task.is_sound_after_fault:
            self._save()
        elif self._best.steps is not None:
            self._writer.export(self.steps)
