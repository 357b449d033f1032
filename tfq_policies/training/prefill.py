"""The log that a run on an environment may start with. Without one, pandas and PyArrow are never imported."""

import functools
import logging

import numpy as np

from tfq_policies.data.log import Log
from tfq_policies.runs.config import Config
from tfq_policies.training.learner import Learner

_LEAST_ROOM_TO_PLAY, _MOST_ROOM_TO_PLAY = 100_000, 1_000_000

_logger = logging.getLogger(__name__)


class Prefill:
    """The log at `path`, if there is one, that a run on an environment starts with. It is read only when needed."""

    def __init__(self, path: str) -> None:
        self._path = path

    @functools.cached_property
    def _log(self) -> Log:
        from tfq_policies.data import fqe, sources

        log = sources.read_log(self._path)
        _logger.info(sources.describe(log))
        return log.cut(fqe.LONGEST_EPISODE)

    def with_room(self, config: Config) -> Config:
        """Makes a replay whose size is left to choice large enough to keep the log beside what is played."""
        if not self._path or config.replay_capacity != "auto":
            return config
        room = int(np.clip(config.steps, _LEAST_ROOM_TO_PLAY, _MOST_ROOM_TO_PLAY))
        return config.replace(replay_capacity=len(self._log) + room)

    def fill(self, learner: Learner) -> None:
        """Deals the log to the environments of a learner that has not yet played, and lets go of it."""
        if self._path:
            from tfq_policies.training import log_replay

            log = log_replay.conformed(self._log, learner.policy.preprocessing.input_spec, learner.policy.action_spec)
            del self._log
            log_replay.fill(learner, log, log.streams(learner.collector.num_envs))
