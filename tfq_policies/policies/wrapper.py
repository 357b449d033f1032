"""The base of the policies that explore another policy's action value in their own way."""

import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import TimeStep

from tfq_policies.core.specs import Nest
from tfq_policies.policies.base import Evaluation, ValuePolicy
from tfq_policies.policies.stock import as_value_policy


class PolicyWrapper(ValuePolicy):
    """Has the specs, state, mask and action value of `policy`, which may be any TF-Agents policy."""

    def __init__(self, policy: tf_policy.TFPolicy, name: str | None = None) -> None:
        source = as_value_policy(policy)
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            clip=False,
            emit_log_probability=policy.emit_log_probability,
            observation_and_action_constraint_splitter=source.observation_and_action_constraint_splitter,
            name=name,
            jit_compile=source.jit_compile,
        )
        self._wrapped_policy = policy
        self._source = source
        self.accepts_per_arm_features = getattr(source, "accepts_per_arm_features", False)

    @property
    def wrapped_policy(self) -> tf_policy.TFPolicy:
        return self._wrapped_policy

    def _get_initial_state(self, batch_size: int | None) -> Nest:
        return self._source.get_initial_state(batch_size)

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> Evaluation:
        return self._source._evaluate(time_step, policy_state, seed)
