"""A whole training run, from its settings to its result."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from tf_agents.policies import tf_policy

from tfq_policies.environments.sources import Source
from tfq_policies.runs import resuming
from tfq_policies.runs.config import Config
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.runs.verdict import verdict
from tfq_policies.system.leftovers import Leftovers
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.env_task import EnvTask, MakeLoop
from tfq_policies.training.loops import loop_for
from tfq_policies.training.run_writer import FolderWriter, RunWriter
from tfq_policies.training.task import Task
from tfq_policies.training.trainer import Callback, OnReport, Trainer
from tfq_policies.xla import compile_cache

_log = logging.getLogger(__name__)
_leftovers = Leftovers()


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` returns.

    Attributes:
        policy: The greedy policy that is exported: the last, unless an earlier one is clearly better.
        best_return: Its mean return on episodes that had no say in that choice. Its weights are from `best_steps`.
        seconds: The time spent training and evaluating, summed over resumes.
        verdict: Why the run may have learnt nothing, if it ended no better than its first random episodes.
    """

    policy: tf_policy.TFPolicy
    steps: int
    seconds: float
    best_return: float | None
    best_steps: int | None
    folder: Path | None
    config: Config = dataclasses.field(repr=False)
    verdict: str | None = None


def train(
    env: Source,
    config: Config | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    on_report: OnReport | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Result:
    """Trains a Q-learning agent.

    Args:
        env: An id, a Gymnasium, TF-Agents or tensor environment, or a function that makes one.
        config: A `Config` or a TOML file. By default: the resumed run's, the task's preset, or the defaults.
        out: The folder for metrics, checkpoints and the export. Without it, nothing is written.
        resume: Goes on from the newest checkpoint in `out`, or starts the run if there is none.
        on_report: Is given each row of metrics.
        callback: Is given the greedy policy, on its present weights, and each row. A true result ends the run there.
        **settings: Fields of `Config`, which override `config`. With `start_from`, the run begins with the weights
            of another.

    Raises:
        TfqError: Its message names the cause. The last good checkpoint and export stay usable.
        KeyboardInterrupt: Ctrl-C or SIGTERM arrived, and a checkpoint has been written.
    """
    folder = None if out is None else RunFolder(out)
    config = resuming.choose_config(env, config, settings, folder, resume)
    return run(env, config, folder, resume, on_report, callback=callback)


def run(
    env: Source,
    config: Config,
    folder: RunFolder | None,
    resume: bool,
    on_report: OnReport | None,
    make_loop: MakeLoop = loop_for,
    callback: Callback | None = None,
) -> Result:
    """Is `train` once the settings are chosen. A distributed run brings a loop of its own."""
    _leftovers.release()
    with contextlib.ExitStack() as stack:
        return run_task(EnvTask(env, config, stack, make_loop), folder, resume, on_report, callback)


def run_task(
    task: Task,
    folder: RunFolder | None,
    resume: bool = False,
    on_report: OnReport | None = None,
    callback: Callback | None = None,
) -> Result:
    """Trains any kind of task to its last step, and keeps the run in `folder`."""
    policy, config = task.learner.policy, task.learner.config
    best = BestPolicy(policy)
    with contextlib.closing(FolderWriter(folder, task, best) if folder else RunWriter()) as writer:
        trainer = Trainer(task, best, writer, resume, on_report, callback)
        writer.begin()
        try:
            trainer.run()
        finally:
            compile_cache.keep()
    best.load()
    if doubt := verdict(writer.rows, trainer.score, config):
        _log.warning(doubt)
    best_return, path = trainer.score.mean if trainer.score else best.mean_return, folder.path if folder else None
    return Result(task.exported_policy, trainer.steps, trainer.seconds, best_return, best.steps, path, config, doubt)
