"""The summaries of an agent, under the names that TF-Agents gives them."""

from collections.abc import Sequence

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import Trajectory
from tf_agents.utils import common, eager_utils

from tfq_policies.agents.td import TdLoss
from tfq_policies.agents.updates import Gradient
from tfq_policies.core.specs import Nest


def q_values(td_loss: TdLoss, window: Trajectory) -> dict[str, tf.Tensor]:
    """Returns the values of the actions taken, and of the steps that their targets bootstrap from."""
    frames: tuple[Nest, ...] = (window.observation, window.step_type)
    if state_spec := tf.nest.flatten(td_loss.online.state_spec):
        frames = (*frames, td_loss.online.network.get_initial_state(tf.shape(window.step_type)[0]))
        online, target, actions = td_loss.online(*frames)[0], td_loss.target(*frames)[0], window.action
        selector = online if td_loss.double else target
    else:
        first, actions = tf.nest.map_structure(lambda leaf: leaf[:, 0], (frames, window.action))
        last = tf.nest.map_structure(lambda leaf: leaf[:, -1], frames)
        online, target = td_loss.online(*first)[0], td_loss.target(*last)[0]
        selector = td_loss.online(*last)[0] if td_loss.double else target
    taken, after = online.evaluate_actions(actions), target.evaluate_actions(selector.greedy_actions)
    taken, after = (taken[:, :-1], after[:, 1:]) if state_spec else (taken, after)
    return {"q_values": taken, "next_q_values": after, "diff_q_values": taken - after}


def write_loss(info: LossInfo, parts: dict[str, tf.Tensor], values: dict[str, tf.Tensor], step: tf.Tensor) -> None:
    """Writes the parts of a loss and, if there are any Q-`values`, statistics of them and of the TD errors."""
    common.summarize_scalar_dict(parts, step=step, name_scope="Losses/")
    with tf.name_scope("loss"):
        for name, tensor in (info.extra._asdict() | values if values else {}).items():
            common.generate_tensor_summaries(name, tensor, step)


def write_weights(network: tf.keras.layers.Layer, step: tf.Tensor) -> None:
    """Writes a histogram of each trainable weight."""
    with tf.name_scope("Variables/"):
        for weight in network.trainable_weights:
            tf.summary.histogram(weight.name.replace(":", "_"), weight, step)


def write_variables(network: tf.keras.layers.Layer, step: tf.Tensor) -> None:
    """Writes the histogram and the norm of each variable."""
    eager_utils.add_variables_summaries([(None, variable) for variable in network.variables], step)


def write_gradients(network: tf.keras.layers.Layer, gradients: Sequence[Gradient | None], step: tf.Tensor) -> None:
    """Writes the histogram and the norm of the gradient of each trainable weight."""
    eager_utils.add_gradients_summaries(list(zip(gradients, network.trainable_weights, strict=True)), step)
