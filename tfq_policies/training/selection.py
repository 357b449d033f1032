"""Chooses which policy a run exports, and scores it on episodes that had no say in the choice."""

import math
import statistics
from collections.abc import Callable

import numpy as np

from tfq_policies.training.best_policy import BestPolicy
from tfq_policies.training.evaluation import Evaluation
from tfq_policies.training.task import Task

_PERIODIC_STREAM, _SCORING_STREAM = 0, 2
_COMPARING_STREAMS = (1, 3, 4)
# Shares of the training's steps: for all periodic evaluations, and for each closing one.
_PERIODIC_SHARE, _CLOSING_SHARE = 0.2, 0.05
_MOST_CLOSING_EPISODES = 1000
_CLEAR_STANDARD_ERRORS = 2


class Selection:
    """Keeps the weights with the highest evaluation, and in the end prefers the last unless those are clearly better.

    The highest of many noisy evaluations is partly luck, so both the final choice and the score use new episodes.

    Attributes:
        played_steps: What the periodic evaluations have cost.
    """

    def __init__(self, task: Task, best: BestPolicy, on_step: Callable[[], None], played_steps: int = 0) -> None:
        self._task, self._best, self._on_step, self._config = task, best, on_step, task.learner.config
        self.played_steps = played_steps
        self._episode_length = math.inf

    def is_affordable(self, steps: int) -> bool:
        """Says whether an evaluation that has fallen due should take place."""
        is_demanded = self._config.eval_steps != "auto" or self._config.stop_return < math.inf
        return is_demanded or self.played_steps <= _PERIODIC_SHARE * steps

    def is_solved(self) -> bool:
        best_return = self._best.mean_return
        return best_return is not None and best_return >= self._config.stop_return

    def evaluate(self, steps: int) -> Evaluation | None:
        """Evaluates the present policy, and keeps its weights if none has scored higher."""
        if self._task.evaluate is None:
            return None
        if self._task.scores_expire:
            self.score_again()
        result = self._play(_PERIODIC_STREAM, self._config.eval_episodes)
        self.played_steps += sum(result.lengths)
        if result.count:
            self._best.consider(result.mean, steps)
        self._task.after_evaluation()
        return result

    def score_again(self) -> None:
        """Renews the kept weights' score, since the task may have changed. Without evaluations, it lets them go."""
        if self._task.evaluate is None:
            self._best.forget()
        elif self._best.steps is not None:
            with self._best.loaded():
                result = self._play(_PERIODIC_STREAM, self._config.eval_episodes)
            self._best.score(result.mean) if result.count else self._best.forget()

    def conclude(self, steps: int) -> Evaluation | None:
        """Makes the final choice, and returns the chosen policy's score."""
        if self._task.evaluate is None:
            return None
        if self._best.steps is None:  # The run was resumed with evaluations turned on, or they give no returns.
            self.evaluate(steps)
        if self._best.steps is None:
            return None
        affordable = min(_CLOSING_SHARE * steps / self._episode_length, _MOST_CLOSING_EPISODES)
        episodes = max(self._config.eval_episodes, int(affordable))
        if self._best.steps != steps and not self._is_best_clearly_better(max(episodes, 2)):
            self._best.keep(steps)
        with self._best.loaded():
            return self._play(_SCORING_STREAM, episodes)

    def _is_best_clearly_better(self, episodes: int) -> bool:
        """Plays both policies on the same episodes, and on more for as long as the best leads by too little."""
        leads: list[float] = []
        for stream in _COMPARING_STREAMS:
            last = self._play(stream, episodes)
            with self._best.loaded():
                leads += np.subtract(self._play(stream, episodes).returns, last.returns).tolist()
            lead, error = statistics.fmean(leads), float(np.std(leads)) / math.sqrt(max(len(leads) - 1, 1))
            if lead <= error / 2 or lead > _CLEAR_STANDARD_ERRORS * error:
                break
        return lead > _CLEAR_STANDARD_ERRORS * error

    def _play(self, stream: int, episodes: int) -> Evaluation:
        assert self._task.evaluate
        result = self._task.evaluate(stream, episodes, self._on_step)
        if sum(result.lengths):
            self._episode_length = statistics.fmean(result.lengths)
        return result
