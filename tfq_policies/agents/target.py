"""The target network, and how it follows the online one."""

import functools

import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.utils import common

from tfq_policies.agents import replicas, updates
from tfq_policies.networks import copying


class TargetTracker:
    """Pairs the weights of two built networks, whichever of their layers are frozen, and checks that they match."""

    def __init__(self, online: Network, target: Network) -> None:
        self._online, self._target = online, target
        with copying.unfrozen(online, target):
            common.maybe_copy_target_network_with_checks(online, target)
            self._pairs = (target.variables, online.variables)
        self._adaptable = copying.adaptable_layers(online)
        self._adapted_to: list[object] = []

    def update(self, tau: float, times: tf.Tensor | int = 1) -> tf.Operation:
        """Moves the target a share `tau` of the way to the online network, `times` over."""
        replicas.once(functools.partial(updates.track, *self._pairs, tau), tf.convert_to_tensor(times))
        return tf.no_op()  # The branches of `Periodically` must match.

    def follow_adaptation(self) -> None:
        """Passes on any new result of `adapt`, which a layer keeps in constants beside its variables."""
        results = [vars(layer).get("mean", layer.is_adapted) for layer in self._adaptable]
        if list(map(id, results)) != list(map(id, self._adapted_to)):
            with tf.init_scope():
                copying.copy_adaptation(self._online, self._target)
            self._adapted_to = results
