"""Keeps a run in its folder: metrics, checkpoints and the best policy's export."""

import tempfile

from tfq_policies.errors import ConfigError
from tfq_policies.export.saved_model import export_policy
from tfq_policies.runs import resuming
from tfq_policies.runs.checkpoints import Checkpoints
from tfq_policies.runs.metrics import MetricsFile, Report
from tfq_policies.runs.resuming import Note
from tfq_policies.runs.run_folder import RunFolder
from tfq_policies.runs.summaries import EventFile
from tfq_policies.training import migrations
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.task import Task


class RunWriter:
    """Keeps nothing, for a run without a folder. The calls come in the order of these methods."""

    def restore(self) -> Note | None:
        """Loads the newest checkpoint, if there is one."""
        return None

    def begin(self) -> None:
        """Writes for the first time, once the run is known to be sound."""

    def add(self, report: Report) -> None:
        """Stores a row of metrics."""

    def checkpoint(self, steps: int, reported_steps: int, seconds: float) -> None:
        """Writes a checkpoint, unless there is one of this step."""

    def export(self, steps: int) -> None:
        """Exports the best evaluated policy, or the present one before any evaluation, unless that has been done."""

    def close(self) -> None:
        """Lets another process have the folder."""


class FolderWriter(RunWriter):
    """Keeps a run in `folder`."""

    def __init__(self, folder: RunFolder, task: Task, best: BestPolicy) -> None:
        self._folder, self._learner, self._best = folder, task.learner, best
        self._checkpoints = Checkpoints(folder.checkpoints, learner=task.learner, best=best, **task.state)
        self._task, self._env_id = task.description, task.env_id
        self._note: Note | None = None
        self._exported_steps: int | None = None
        self._events: EventFile | None = None

    def restore(self) -> Note | None:
        if not self._folder.holds_run():
            return None
        self._folder.lock()
        newest = self._checkpoints.newest()
        if newest is None:
            return None
        note, config = resuming.read_note(newest), self._learner.config
        resuming.check_same("another environment", note.task, self._task, newest)
        if config.steps + self._learner.collector.num_envs <= note.steps:
            raise ConfigError(f"steps is {config.steps:,}, but {self._folder.path} has already run {note.steps:,}.")
        stored, finish = migrations.stored_form(self._learner, note.format_version)
        self._checkpoints.restore(newest, learner=stored)
        finish()
        self._note = note
        return note

    def begin(self) -> None:
        if self._learner.config.network or self._learner.config.preprocessor:
            # Better to learn now than at the first checkpoint that the user's code cannot be exported.
            with tempfile.TemporaryDirectory() as scratch:
                export_policy(self._learner.policy, scratch)
        self._folder.begin(self._env_id, self._learner.config)
        self._metrics = MetricsFile(self._folder.metrics, self._note.reported_steps if self._note else 0)
        self._events = EventFile(self._folder.tensorboard, self._metrics.kept)

    def add(self, report: Report) -> None:
        self._metrics.add(report)
        if self._events:
            self._events.add(report)

    def checkpoint(self, steps: int, reported_steps: int, seconds: float) -> None:
        if self._note is None or self._note.steps != steps:
            note = Note(steps, reported_steps, seconds, self._task, resuming.fixed_settings(self._learner.config))
            self._metrics.flush()
            self._checkpoints.save(note)
            self._note = note

    def export(self, steps: int) -> None:
        steps = steps if self._best.steps is None else self._best.steps
        if steps != self._exported_steps:
            with self._best.loaded():
                export_policy(self._learner.policy, self._folder.policy)
            self._exported_steps = steps

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._folder.close()
