"""Keeps a run in its folder: metrics, checkpoints and the chosen policy's export."""

import tempfile
from pathlib import Path

from tfq_policies.errors import ConfigError
from tfq_policies.export import saved_model, tflite
from tfq_policies.runs import notes, resuming
from tfq_policies.runs.checkpoints import Checkpoints
from tfq_policies.runs.metrics import MetricsFile, Report
from tfq_policies.runs.notes import Note, Progress
from tfq_policies.runs.run_folder import RunFolder, Score
from tfq_policies.runs.summaries import EventFile
from tfq_policies.training import probe
from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.task import Task


class RunWriter:
    """Keeps only the rows, for a run without a folder. The calls come in the order of these methods."""

    def __init__(self) -> None:
        self.rows: list[Report] = []

    def restore(self) -> Note | None:
        """Loads the newest checkpoint, if there is one."""
        return None

    def begin(self) -> None:
        """Writes for the first time, once the run is known to be sound."""

    def add(self, report: Report) -> None:
        """Stores a row of metrics."""
        self.rows.append(report)

    def checkpoint(self, progress: Progress) -> None:
        """Writes a checkpoint, unless the newest is the same."""

    def export(self, steps: int) -> None:
        """Exports the best evaluated policy, or the present one before any evaluation, unless that has been done."""

    def finish(self, score: Score | None) -> None:
        """Records the export's score."""

    def close(self) -> None:
        """Lets another process have the folder."""


class FolderWriter(RunWriter):
    """Keeps a run in `folder`."""

    def __init__(self, folder: RunFolder, task: Task, best: BestPolicy) -> None:
        super().__init__()
        self._folder, self._task, self._best = folder, task, best
        self._policy, self._config = task.learner.policy, task.learner.config
        self._checkpoints = Checkpoints(folder.checkpoints, learner=task.learner, best=best, **task.state)
        self._has_users_code = bool(self._config.network or self._config.preprocessor)
        self._env_id = task.env_id
        self._reported_steps = 0
        self._saved: tuple[int | None, ...] = ()
        self._exported_steps: int | None = None
        self._events: EventFile | None = None

    def restore(self) -> Note | None:
        if not self._folder.holds_run():
            return None
        self._folder.lock()
        newest = self._checkpoints.newest()
        if newest is None:
            return None
        note, config = notes.read_note(newest), self._config
        notes.check_same("another environment", note.task, self._task.description, newest)
        if config.steps + self._task.learner.collector.num_envs <= note.steps:
            raise ConfigError(f"steps is {config.steps:,}, but {self._folder.path} has already run {note.steps:,}.")
        stored, finish = self._task.stored_form(note.format_version)
        self._checkpoints.restore(newest, learner=stored)
        finish()
        if note.fingerprint and not probe.agree(note.fingerprint, probe.fingerprint(self._policy)):
            raise ConfigError(
                f"Cannot resume from {newest} with another preprocessor or network: the same weights now give other "
                "results. Give the ones that the run began with."
            )
        self._env_id = self._env_id or self._folder.environment()
        self._reported_steps, self._saved = note.reported_steps, (note.steps, note.reported_steps, self._best.steps)
        return note

    def begin(self) -> None:
        if self._has_users_code or self._task.exported_policy is not self._policy:
            # Better to learn now than at the first checkpoint that the user's code cannot be exported.
            with tempfile.TemporaryDirectory() as scratch:
                saved_model.write(self._task.exported_policy, Path(scratch, "policy"))
        self._folder.begin(self._env_id, self._config)
        self._metrics = MetricsFile(self._folder.metrics, self._reported_steps)
        self.rows = self._metrics.kept
        self._events = EventFile(self._folder.tensorboard, self.rows)

    def add(self, report: Report) -> None:
        super().add(report)
        self._metrics.add(report)
        if self._events:
            self._events.add(report)

    def checkpoint(self, progress: Progress) -> None:
        contents = (progress.steps, progress.reported_steps, self._best.steps)
        if contents != self._saved:
            fingerprint = probe.fingerprint(self._policy) if self._has_users_code else []
            note = Note(*progress, self._task.description, resuming.fixed_settings(self._config), fingerprint)
            self._metrics.flush()
            self._checkpoints.save(note, self._policy.variables())
            self._saved = contents

    def export(self, steps: int) -> None:
        steps = steps if self._best.steps is None else self._best.steps
        if steps != self._exported_steps:
            with self._best.loaded():
                saved_model.write(self._task.exported_policy, self._folder.policy)
            tflite.renew(self._folder.policy, self._folder.litert)
            self._exported_steps = steps

    def finish(self, score: Score | None) -> None:
        self._folder.write_run(self._env_id, score)

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._folder.close()
