"""What a job trains: a learner, the loop that drives it, and the evaluator that scores it."""

import abc
from collections.abc import Callable, Mapping
from typing import Any

from tfq_policies.training import migrations, policy_runner
from tfq_policies.training.evaluation import Evaluation
from tfq_policies.training.learner import Learner
from tfq_policies.training.loops import Loop

type Evaluate = Callable[[int, int, Callable[[], None]], Evaluation]
"""Scores the policy as it is now. It takes a stream, a number of episodes and a function to call after each step.

The same stream gives the same episodes, and another stream gives others. A higher return is better.
"""


class Task(abc.ABC):
    """A kind of training, as a job sees it. It need not have an environment.

    Attributes:
        evaluate: Without it, or if it gives no returns, the last policy is the one to export.
        exported_policy: The learner's policy as a user gets it, which may have labels.
        env_id: What `run.json` records as the environment.
        description: What must be the same when the run is resumed, in words.
        state: What a checkpoint holds besides the learner.
        scores_expire: Whether the best weights must be scored again at each evaluation, as against changing opponents.
    """

    env_id: str | None = None
    state: Mapping[str, Any] = {}
    scores_expire = False

    def __init__(self, learner: Learner, evaluate: Evaluate | None = None) -> None:
        self.learner, self.evaluate = learner, evaluate
        self.exported_policy: Any = learner.policy
        self.description = policy_runner.describe_task(learner.policy)

    @abc.abstractmethod
    def start(self, is_resumed: bool) -> Loop:
        """Returns the loop. It is called once, after any checkpoint has been restored."""

    def take_statistics(self) -> dict[str, Any]:
        """Returns the fields of a `Report` that concern the time since the last call."""
        return self.learner.take_statistics()

    def stored_form(self, version: int) -> tuple[Any, Callable[[], None]]:
        """Returns what to restore the learner of a checkpoint of this format into, and what to call afterwards."""
        return migrations.stored_form(self.learner, version)

    def after_evaluation(self) -> None:  # noqa: B027
        """Is called after each periodic evaluation, while the policy has its present weights."""

    def recover(self) -> None:  # noqa: B027
        """Makes `state` fit to be checkpointed after an `EnvironmentFault`."""
