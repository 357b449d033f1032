"""What every loaded export offers. This module does not import TensorFlow."""

import abc
import functools
import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfq_policies.errors import SpecError
from tfq_policies.export.interface import ACTION_MASK, OBSERVATION, SEED, Interface


class Decision(NamedTuple):
    """What `act` returns.

    Attributes:
        q_values: An array, or for a nested action a dict of them by their names in the signature.
        state: What to pass to the episode's next call. It is `()` for a policy that has no memory.
    """

    action: Any
    q_values: Any
    state: Any


class ServedPolicy(abc.ABC):
    """An export that checks its inputs. Any number of threads may share one."""

    interface: Interface

    @property
    def labels(self) -> dict[str, tuple[Any, ...]]:
        """The labels of each category of a table that was fitted. `actions` has the order of masks and Q-values."""
        return self.interface.labels

    @property
    def takes_mask(self) -> bool:
        return any(leaf.name.startswith(ACTION_MASK) for leaf in self.interface.observations)

    @functools.cached_property
    def _keys(self) -> set[Any]:
        """The entries of the observation, as the policy's spec has them."""
        return {leaf.path[0] for leaf in self.interface.observations if leaf.path}

    @abc.abstractmethod
    def _run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Calls the signature on a batch."""

    def act(
        self, observation: Any, action_mask: Any = None, state: Any = (), seed: Sequence[int] | None = None
    ) -> Decision:
        """Chooses the action for one observation, or for a batch of them.

        Args:
            observation: As the environment gives it.
            action_mask: Non-zero for each legal action, unless the observation holds it.
            state: The last decision's state. Leave it out at the start of an episode.
            seed: Two integers, which make a stochastic policy repeat its choice.

        Raises:
            SpecError: An input is missing, has the wrong shape, is not finite, or is an unknown category.
        """
        observation = self._joined(observation, action_mask)
        feature = next(leaf for leaf in self.interface.observations if leaf.path[:1] != (ACTION_MASK,))
        shape = feature.array(observation).shape
        outer = shape[:1] if len(shape) > len(feature.shape) else ()
        if not outer and ACTION_MASK in self._keys:
            observation[ACTION_MASK] = self.interface.standard_mask(observation[ACTION_MASK])
        return self._decide_rows(observation, outer, state, seed)

    def _joined(self, observation: Any, mask: Any) -> Any:
        """Returns the observation with its mask where the policy's spec has it."""
        entries = dict(observation) if isinstance(observation, Mapping) else {}
        if ACTION_MASK not in self._keys:
            if mask is not None:
                raise SpecError("This policy takes no separate action_mask, so it could not obey one.")
            return observation
        own_mask = entries.pop(ACTION_MASK, None)
        if mask is None and own_mask is None:
            raise SpecError("This policy was trained with an action_mask, and needs one.")
        if self._keys == {OBSERVATION, ACTION_MASK} and (own_mask is None or set(entries) != {OBSERVATION}):
            entries = {OBSERVATION: entries or observation}
        return entries | {ACTION_MASK: own_mask if mask is None else mask}

    def _decide_rows(self, observation: Any, outer: tuple[int, ...], state: Any, seed: Any = None) -> Decision:
        interface, rows = self.interface, math.prod(outer)
        state = state or self._zero_state(outer)
        sources = ((interface.observations, observation), (interface.states, state))
        inputs = {
            leaf.name: leaf.read(nest, outer).reshape(rows, *leaf.shape) for leaves, nest in sources for leaf in leaves
        }
        if interface.is_stochastic:
            inputs[SEED] = np.array([secrets.randbits(63), 0] if seed is None else seed, np.int64)
        outputs = {name: array.reshape(outer + array.shape[1:])[()] for name, array in self._run(inputs).items()}
        q_values = {name: array for name, array in outputs.items() if name.startswith("q_values")}
        state = {leaf.name: outputs[leaf.name] for leaf in interface.states}
        return Decision(interface.action(outputs), q_values.get("q_values", q_values), state or ())

    def _zero_state(self, outer: tuple[int, ...]) -> Any:
        return {leaf.name: np.zeros(outer + leaf.shape, leaf.dtype) for leaf in self.interface.states} or ()
