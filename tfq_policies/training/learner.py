"""A collector and an updater, joined."""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import TimeStep

from tfq_policies.core import specs
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.policies.greedy import GreedyPolicy
from tfq_policies.policies.preprocessed import PreprocessedPolicy
from tfq_policies.policies.q_policy import QPolicy
from tfq_policies.runs.config import Config
from tfq_policies.training.collector import Acted, Collector
from tfq_policies.training.counters import Counters
from tfq_policies.training.updater import Updater


class Learner(tf.Module):
    """The parts of a run, which `builders.learner` makes. All state is in variables, so a checkpoint of this is whole.

    Attributes:
        config: The settings to store, in which a schedule may still be "auto".
        policy: The greedy policy on raw observations, which is the one to evaluate and export.
    """

    def __init__(
        self, config: Config, policy: PreprocessedPolicy, collector: Collector, updater: Updater, counters: Counters
    ) -> None:
        super().__init__(name="learner")
        self.config, self.policy = config, policy
        self.collector, self.updater, self.counters = collector, updater, counters

    def step(self, time_step: TimeStep) -> Acted:
        """Stores the outcome of the last actions, makes the updates that are due, and chooses the next actions."""
        return self.collector.step(time_step, self.updater.learn)

    def unmasked_policy(self) -> PreprocessedPolicy:
        """Returns `policy` for observations that come without their mask."""
        inputs, q_function = self.policy.preprocessing, self.updater.agent.q_function
        inputs = Preprocessing(
            specs.split_mask(inputs.input_spec)[0], inputs.function, inputs.frame_stack, legacy=inputs.legacy
        )
        units = self.updater.normalizer
        steps = self.policy.time_step_spec._replace(observation=specs.split_mask(units.output_spec)[0])
        policy = QPolicy(steps, self.policy.action_spec, q_function.network, head=q_function.head)
        return PreprocessedPolicy(GreedyPolicy(policy), inputs, normalizer=units)

    def take_statistics(self) -> dict[str, Any]:
        """Returns the fields of a `Report` that concern the time since the last call. A mean of nothing is None."""
        totals, actions = self.counters.take()

        def means(count: float, **sums: float) -> dict[str, float | None]:
            return {name: total / count if count else None for name, total in sums.items()}

        rate = "temperature" if self.config.exploration == "boltzmann" else "epsilon"
        return {
            "episodes": int(totals.episodes),
            **means(totals.episodes, episode_return=totals.returns, episode_length=totals.lengths),
            **means(totals.episodes, q_value=totals.q_values, discounted_return=totals.discounted_returns),
            **means(totals.updates, loss=totals.losses, td_error=totals.td_errors, gradient_norm=totals.gradient_norms),
            rate: float(self.collector.rate()),
            "learning_rate": float(self.updater.rates.learning_rate()),
            "action_shares": self.collector.action_counts.shares(actions),
        }
