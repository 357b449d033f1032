"""A whole training run: learn, evaluate, report, checkpoint and export."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.policies import tf_policy

from tfq_policies.environments.sources import EnvBatch, Source, can_copy, open_batch
from tfq_policies.errors import ClusterError, DivergenceError, EnvironmentFault, RunFolderError
from tfq_policies.runs import resuming
from tfq_policies.runs.config import Config
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training import builders, evaluation
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.evaluation import Evaluator
from tfq_policies.training.interruption import Interruption, Slices
from tfq_policies.training.learner import Learner
from tfq_policies.training.loops import HostLoop, Loop, loop_for
from tfq_policies.training.run_writer import FolderWriter, RunWriter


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
    make_loop: Callable[..., Loop] = loop_for,
) -> Result:
    """Is `train` once the settings are chosen. A distributed run brings a loop of its own."""
    with contextlib.ExitStack() as stack:
        env_batch = stack.enter_context(contextlib.closing(open_batch(env, config.num_envs, config.seed)))
        learner = builders.learner(config, env_batch.observation_spec, env_batch.action_spec, env_batch.size)
        best = BestPolicy(learner.policy)
        evaluator = _evaluator(env, learner, env_batch, stack) if config.eval_steps else None
        writer = FolderWriter(folder, learner, best, env_batch) if folder else RunWriter()
        stack.callback(writer.close)
        job = Job(learner, env_batch, evaluator, best, writer, on_report, resume, make_loop)
        writer.begin(env if isinstance(env, str) else None)
        job.run()
    best.load()
    path = folder.path if folder else None
    return Result(learner.policy, job.steps, job.seconds, best.mean_return, best.steps, path, config)


def _evaluator(env: Source, learner: Learner, env_batch: EnvBatch, stack: contextlib.ExitStack) -> Evaluator:
    """Evaluates on environments of its own if it can, and otherwise borrows the training's."""
    config = learner.config
    source = env if env_batch.tensor_environment is None else env_batch.tensor_environment.task
    if can_copy(source):
        # Asking for two exposes a function that hands out the training's environment again.
        env_batch = evaluation.batch_for(learner.policy, source, max(config.eval_episodes, 2))
        stack.callback(env_batch.close)
    return Evaluator(learner.policy, env_batch, config.eval_episodes, config.seed)


class Job:
    """Runs a learner to its last step. Whatever happens on the way is decided by the clock of steps alone."""

    def __init__(
        self,
        learner: Learner,
        env_batch: EnvBatch,
        evaluator: Evaluator | None,
        best: BestPolicy,
        writer: RunWriter,
        on_report: Callable[[Report], object] | None = None,
        resume: bool = False,
        make_loop: Callable[..., Loop] = loop_for,
    ) -> None:
        self._learner, self._env_batch, self._evaluator, self._best = learner, env_batch, evaluator, best
        self._writer, self._on_report, self._config = writer, on_report, learner.config
        note = writer.restore() if resume else None
        self.steps = self._saved_steps = note.steps if note else 0
        self._reported_steps = note.reported_steps if note else 0
        self._loop = make_loop(learner, env_batch)
        if note:
            self._start_new_episodes()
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
        if evaluate and self._evaluator:
            result = self._evaluator(self._interruption.check)
            scores = {"eval_return": result.mean, "eval_std": result.std, "eval_cut_short": result.cut_short}
            self._best.consider(result.mean, self.steps)
            if self._evaluator.env_batch is self._env_batch:
                self._start_new_episodes()
        means: dict[str, Any] = self._learner.take_statistics()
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

    def _start_new_episodes(self) -> None:
        """Gives a Python environment, whose state is lost, a seed that repeats none of the run's episodes."""
        if isinstance(self._loop, HostLoop):
            self._env_batch.reset(int(np.random.default_rng([self._config.seed, self.steps]).integers(2**31)))
            self._loop.restart()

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
        if isinstance(fault, EnvironmentFault) and isinstance(self._loop, HostLoop):
            self._save()
        elif self._best.steps is not None:
            self._writer.export(self.steps)
