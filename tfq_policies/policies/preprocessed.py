"""A policy with its preprocessing in front, so that the two act and export as one."""

import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import TimeStep

from tfq_policies.action_values.base import ActionValue
from tfq_policies.core import specs
from tfq_policies.core.specs import Nest
from tfq_policies.networks.normalization import Normalizer
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.policies import conversion
from tfq_policies.policies.base import Evaluation, ValuePolicy


class PreprocessedPolicy(ValuePolicy):
    """Acts as `policy` does on what `preprocessing` makes of each raw observation, and `normalizer` of that.

    Its state is the pair (preprocessing's state, policy's state), or `()` if neither has one.
    """

    def __init__(
        self,
        policy: tf_policy.TFPolicy,
        preprocessing: Preprocessing,
        name: str | None = None,
        normalizer: Normalizer | None = None,
    ) -> None:
        source = conversion.equivalent(policy)
        state_spec = (preprocessing.state_spec, policy.policy_state_spec)
        is_masked = specs.is_masked(preprocessing.input_spec)
        super().__init__(
            policy.time_step_spec._replace(observation=preprocessing.input_spec),
            policy.action_spec,
            state_spec if tf.nest.flatten(state_spec) else (),
            policy.info_spec,
            clip=False,
            emit_log_probability=policy.emit_log_probability,
            observation_and_action_constraint_splitter=specs.split_mask if is_masked else None,
            name=name,
            jit_compile=source.jit_compile,
        )
        self._source = source
        self.preprocessing, self.normalizer = preprocessing, normalizer
        self.is_stochastic, self.rates, self.is_tempered = source.is_stochastic, source.rates, source.is_tempered

    def _get_initial_state(self, batch_size: int | tf.Tensor | None) -> Nest:
        state = super()._get_initial_state(batch_size)
        return (state[0], self._source.get_initial_state(batch_size)) if state else ()

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> Evaluation:
        if not self.policy_state_spec:
            policy_state = (self.preprocessing.state_spec, self._source.policy_state_spec)
        elif not policy_state:
            policy_state = self._get_initial_state(tf.shape(time_step.step_type)[0])
        observation, memory = self.preprocessing(time_step.observation, time_step.step_type, policy_state[0])
        observation = self.normalizer.observation(observation) if self.normalizer else observation
        evaluation = self._source._evaluate(time_step._replace(observation=observation), policy_state[1], seed)
        if self.normalizer:
            evaluation = evaluation._replace(value=self.normalizer.action_value(evaluation.value))
        return evaluation._replace(state=(memory, evaluation.state) if self.policy_state_spec else ())

    def _explore(self, value: ActionValue, rate: tf.Tensor | None) -> Nest:
        return self._source._explore(value, rate)

    def _draw(self, value: ActionValue, rate: tf.Tensor | None, seed: tf.Tensor) -> tuple[Nest, tf.Tensor | None]:
        return self._source._draw(value, rate, seed)

    def _log_probability(self, value: ActionValue, rate: tf.Tensor | None, actions: Nest) -> Nest:
        return self._source._log_probability(value, rate, actions)

    def _amend_info(self, info: Nest, evaluation: Evaluation, explored: tf.Tensor | None) -> Nest:
        return self._source._amend_info(info, evaluation, explored)
