"""The penalty of conservative Q-learning (Kumar et al., 2020), over the legal actions."""

import tensorflow as tf

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.factored import FactoredActionValue
from tfq_policies.action_values.joint import JointActionValue
from tfq_policies.core import masking
from tfq_policies.core.specs import Nest
from tfq_policies.errors import ConfigError


def conservative_gap(value: ActionValue, actions: Nest, temperature: float) -> tf.Tensor:
    """Returns how far the soft maximum of the legal Q-values lies above that of the logged `actions`, `[...]`.

    Divided by the temperature, this is the loss of behaviour cloning, with `Q / temperature` as the logits.
    """
    return _soft_max(value, temperature) - value.evaluate_actions(actions)


def _soft_max(value: ActionValue, temperature: float) -> tf.Tensor:
    match value:
        case DiscreteActionValue():
            return temperature * masking.masked_logsumexp(value.q_values / temperature, value.mask)
        case JointActionValue():
            return _soft_max(value.flat, temperature)
        case FactoredActionValue():
            # Q is the mean over the heads, and so is this.
            heads = [_soft_max(branch, temperature) for branch in tf.nest.flatten(value.branches)]
            totals = [tf.reduce_sum(head, list(range(value.batch_rank, head.shape.rank))) for head in heads]
            return tf.add_n(totals) / sum(head.shape[value.batch_rank :].num_elements() for head in heads)
    raise ConfigError(f"Learning from logs needs discrete actions, but the head gives a {type(value).__name__}.")
