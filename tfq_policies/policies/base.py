"""What all policies here share: evaluate an observation, then explore around the result."""

import abc
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import PolicyStep, TimeStep, policy_step

from tfq_policies import exploration
from tfq_policies.action_values.base import ActionValue
from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import overridden
from tfq_policies.errors import SpecError
from tfq_policies.policies import bandit_info
from tfq_policies.policies.portable import in_tfp_terms
from tfq_policies.xla import compilation
from tfq_policies.xla.faithful import Faithful
from tfq_policies.xla.hyperparameter import Hyperparameter
from tfq_policies.xla.python_state import PythonState

_DISTRIBUTION_HOOKS = ("_distribution", "_apply_temperature")


class Evaluation(NamedTuple):
    """What a policy makes of a time step before it picks an action."""

    value: ActionValue
    state: Nest
    info: Nest = ()
    arm_features: Nest = None


class ValuePolicy(tf_policy.TFPolicy):
    """A policy that acts on an action value, in one compiled call.

    A subclass gives `_evaluate`. It samples the softmax of the value unless it also gives `_explore`, the
    distributions, and perhaps `_draw`, a quicker way to sample them, and `_log_probability`.

    Attributes:
        is_stochastic: Whether actions depend on a seed.
        rates: The epsilon, or the temperatures, whose product is the rate of exploration.
        is_tempered: Whether that rate is a temperature.
    """

    is_stochastic = True
    rates: Sequence[Hyperparameter] = ()
    is_tempered = False

    def __init__(self, *args: Any, jit_compile: bool | None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.jit_compile = jit_compile
        self._compiled_act, self._compiled_distribute = self._compiled(self._act), self._compiled(self._distribute)

    def _compiled(self, method: Callable[..., Nest]) -> Faithful:
        return Faithful("A policy", method, functools.partial(python_state, self), self.jit_compile)

    def _rate_from(self, attribute: str, hook: str, maximum: float = math.inf) -> Hyperparameter:
        """Returns a rate that stock keeps in `attribute`, which programs assign to, and reads through `hook`."""
        if overridden(self, [hook]):
            return Hyperparameter(attribute.lstrip("_"), getattr(self, hook), maximum)
        return Hyperparameter(attribute.lstrip("_"), getattr(self, attribute), maximum, (self, attribute))

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        # Format 1 of a checkpoint holds the rates, with any step counter that they follow, under another name.
        return super()._lookup_dependency("rates" if name == "levels" else name, cached_dependencies)

    def rate(self) -> tf.Tensor | None:
        """Returns the present epsilon or temperature, if the policy has one."""
        return functools.reduce(operator.mul, (rate() for rate in self.rates)) if self.rates else None

    level = rate  # Its name in the first release.

    def action_value(self, time_step: TimeStep, policy_state: Nest = ()) -> tuple[ActionValue, Nest]:
        """Returns the action value that the policy acts on, and its next state."""
        evaluation = self._evaluate(time_step, self._maybe_reset_state(time_step, policy_state), None)
        if not isinstance(evaluation.value, ActionValue):
            raise SpecError("The wrapped policy has no action value: its distribution is not one categorical.")
        return evaluation.value, evaluation.state

    def decide(
        self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None, rate: tf.Tensor | None = None
    ) -> tuple[PolicyStep, ActionValue]:
        """Returns what `action` does, and the value behind it, without checks or compilation of its own.

        This is for building into a larger graph. `seed` is stateless, or None if the policy is not stochastic.
        `rate` stands in for the policy's own.
        """
        state = self._maybe_reset_state(time_step, policy_state)
        return self._decide(time_step, state, self.rate() if rate is None else rate, seed)

    def _maybe_reset_state(self, time_step: TimeStep, policy_state: Nest) -> Nest:
        # Stock recognises only the literal `()` as no state.
        if not tf.nest.flatten(policy_state):
            return policy_state
        return super()._maybe_reset_state(time_step, policy_state)

    @abc.abstractmethod
    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> Evaluation:
        """Runs the network, on a state that has been reset where an episode starts."""

    def _explore(self, value: ActionValue, rate: tf.Tensor | None) -> Nest:
        return exploration.boltzmann(value, 1.0)

    def _draw(self, value: ActionValue, rate: tf.Tensor | None, seed: tf.Tensor) -> tuple[Nest, tf.Tensor | None]:
        """Returns actions, and which rows took a uniformly random one, if any can."""
        return exploration.sample(value, self._explore(value, rate), seed), None

    def _log_probability(self, value: ActionValue, rate: tf.Tensor | None, actions: Nest) -> Nest:
        """Returns `[...]` for each leaf of the action."""
        return exploration.log_probability(value, self._explore(value, rate), actions, self.action_spec)

    def _amend_info(self, info: Nest, evaluation: Evaluation, explored: tf.Tensor | None) -> Nest:
        """Returns the info to emit, given the one that describes the action taken."""
        return info

    def _decide(
        self, time_step: TimeStep, policy_state: Nest, rate: tf.Tensor | None, seed: tf.Tensor | None
    ) -> tuple[PolicyStep, ActionValue]:
        evaluation = self._evaluate(time_step, policy_state, seed)
        actions, explored = self._draw(evaluation.value, rate, seed)
        info = bandit_info.with_chosen_arm(evaluation.info, evaluation.arm_features, actions, self.action_spec)
        if self.emit_log_probability:
            info = policy_step.set_log_probability(info, self._log_probability(evaluation.value, rate, actions))
        return PolicyStep(actions, evaluation.state, self._amend_info(info, evaluation, explored)), evaluation.value

    def _act(self, time_step: TimeStep, state: Nest, rate: tf.Tensor | None, seed: tf.Tensor | None) -> PolicyStep:
        return self._decide(time_step, state, rate, seed)[0]

    def _distribute(self, time_step: TimeStep, state: Nest, rate: tf.Tensor | None) -> PolicyStep:
        evaluation = self._evaluate(time_step, state, None)
        return PolicyStep(self._explore(evaluation.value, rate), evaluation.state, evaluation.info)

    # The rate and the seed are read outside the compiled call, where Python and TensorFlow's generator can run.
    # A saved policy is not compiled, since it would compile again for each batch size that it serves.

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: randomness.Seed = None) -> PolicyStep:
        if overridden(self, _DISTRIBUTION_HOOKS):
            return compilation.with_autograph(tf_policy.TFPolicy._action)(self, time_step, policy_state, seed)
        act = self._act if compilation.is_saving() else self._compiled_act
        seed = tf.cast(randomness.as_seed(seed), tf.int64) if self.is_stochastic else None
        return act(time_step, policy_state, self.rate(), seed)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        distribute = self._distribute if compilation.is_saving() else self._compiled_distribute
        step = distribute(time_step, policy_state, self.rate())
        if compilation.is_saving():
            return step._replace(action=tf.nest.map_structure(in_tfp_terms, step.action))
        return step


def acts_on_its_value(policy: tf_policy.TFPolicy) -> bool:
    """Says whether `policy` is one of ours, in which no subclass has overridden stock's ways to act."""
    return isinstance(policy, ValuePolicy) and not overridden(policy, ("_action", *_DISTRIBUTION_HOOKS))


def python_state(policy: tf_policy.TFPolicy) -> PythonState:
    """Returns the Python values that a trace of `policy` would freeze."""
    return PythonState(policy, policy.observation_and_action_constraint_splitter)
