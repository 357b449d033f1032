"""A whole run on a log, from its settings to its result."""

import contextlib
import dataclasses
import logging
import os
from typing import Any

from tfq_policies.data import sources
from tfq_policies.data.columns import Columns
from tfq_policies.data.estimates import Estimate
from tfq_policies.environments.sources import Source, open_batch
from tfq_policies.runs import resuming
from tfq_policies.runs.config import Config
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.training import job, tasks
from tfq_policies.training.log_task import LogTask
from tfq_policies.training.trainer import Callback, OnReport

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FitResult(job.Result):
    """What `fit` returns: what `train` does, and the policy's `estimate`, whose mean is the `best_return`."""

    estimate: Estimate = dataclasses.field(kw_only=True)


def fit(
    data: sources.Data,
    config: Config | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    env: Source | None = None,
    resume: bool = False,
    on_report: OnReport | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> FitResult:
    """Learns a policy from logged steps, by conservative Q-learning. The other arguments are those of `train`.

    Args:
        data: A CSV, Parquet or `.npz` file, a Minari data set or its id, a data frame, or arrays by name.
        env: The environment that the log is of, if there is one. It is never stepped: the policy only takes its spaces.
        **settings: Fields of `Config`, in which a step is an update. For a table, also the columns of each role:
            `observation`, `action`, `reward`, `terminated`, `truncated`, `episode`, `time`, `mask`, `category` and
            `ignore`.

    Raises:
        TfqError: Its message names the cause, and the row of the log if there is one.
    """
    columns, settings = Columns.split(settings)
    folder = None if out is None else RunFolder(out)
    config = resuming.choose_config(None, config, settings, folder, resume)
    log = sources.read_log(data, columns.over(folder.path) if folder and resume else columns)
    _log.info(sources.describe(log))
    task_specs = None
    if env is not None:
        with contextlib.closing(open_batch(tasks.training_source(env, config))) as batch:
            task_specs = (batch.observation_spec, batch.action_spec)
    task = LogTask(log, config, task_specs)
    task.env_id = env if isinstance(env, str) else None
    try:
        result = job.run_task(task, folder, resume, on_report, callback)
    finally:
        if folder and folder.holds_run():
            # The order of the observation's columns is part of what the weights mean.
            dataclasses.replace(columns, observation=log.columns.get("observation")).store(folder.path)
    return FitResult(**vars(result), estimate=task.estimate())
