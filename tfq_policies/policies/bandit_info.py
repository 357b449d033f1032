"""The fields of a bandit policy's info that depend on the action taken."""

import tensorflow as tf
from tf_agents.policies import tf_policy, utils
from tf_agents.specs import bandit_spec_utils

from tfq_policies.core import specs
from tfq_policies.core.specs import Nest


def arm_features(policy: tf_policy.TFPolicy, observation: Nest) -> Nest:
    """Returns the features of every arm, `[B, A, ...]`, or None if the policy does not report the chosen one's."""
    reports = getattr(policy, "accepts_per_arm_features", False) and utils.has_chosen_arm_features(policy.info_spec)
    return observation[bandit_spec_utils.PER_ARM_FEATURE_KEY] if reports else None


def with_chosen_arm(info: Nest, features: Nest, action: tf.Tensor, action_spec: tf.TensorSpec) -> Nest:
    """Returns `info` with the `features` of the arm that `action` names."""
    if features is None:
        return info
    index = tf.reshape(specs.to_index(action, action_spec.minimum), [-1])
    chosen = tf.nest.map_structure(lambda leaf: tf.gather(leaf, index, batch_dims=1), features)
    return info._replace(chosen_arm_features=chosen)


def with_uniform_rows(info: Nest, explored: tf.Tensor) -> Nest:
    """Returns `info` with the policy type UNIFORM in the rows that `explored`."""
    if not utils.has_bandit_policy_type(info, check_for_tensor=True):
        return info
    kind = info.bandit_policy_type
    uniform = tf.constant(utils.BanditPolicyType.UNIFORM, kind.dtype)
    return info._replace(bandit_policy_type=tf.where(tf.reshape(explored, tf.shape(kind)), uniform, kind))
