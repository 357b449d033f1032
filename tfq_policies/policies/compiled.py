"""The fast way to act from NumPy."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.policies import py_policy, tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep

from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError
from tfq_policies.policies import conversion
from tfq_policies.policies.base import ValuePolicy
from tfq_policies.xla.direct_call import DirectCall, direct_call


class CompiledPolicy(py_policy.PyPolicy):
    """Runs a `TFPolicy` from NumPy to NumPy in one compiled call, on its weights as they are at that call.

    A time step is one step, or a batch `[B]` or `[B, T]`, as its `step_type` says; actions and info have
    the same leading dimensions. Each batch size compiles once. Random numbers follow the `tf.random.set_seed`
    in force at construction, unless `action` is given a seed.
    """

    def __init__(self, policy: tf_policy.TFPolicy) -> None:
        super().__init__(
            *map(
                tensor_spec.to_nest_array_spec,
                (policy.time_step_spec, policy.action_spec, policy.policy_state_spec, policy.info_spec),
            ),
            policy.observation_and_action_constraint_splitter,
        )
        self._policy = conversion.replace_stock_wrapper(policy)
        self._is_ours = isinstance(self._policy, ValuePolicy)
        self.takes_seed = self._is_ours and self._policy.is_stochastic
        rates = self._policy.rates if self._is_ours else ()
        self._host_rates = list(rates) if any(rate.needs_python for rate in rates) else []
        self._key = int(randomness.as_seed(None)[0]) if self.takes_seed else 0
        self._draws = itertools.count()
        self._step_leaves = _leaves(self.time_step_spec, "time_step")
        self._state_leaves = _leaves(self.policy_state_spec, "policy_state")
        self._pack = _packer(self.policy_step_spec)
        self._calls: dict[tuple[Any, ...], DirectCall] = {}

    def variables(self) -> list[np.ndarray]:
        """Returns a copy of the policy's variables."""
        return [variable.numpy() for variable in self._policy.variables()]

    def _get_initial_state(self, batch_size: int | None) -> Nest:
        state = self._policy.get_initial_state(1 if batch_size is None else batch_size)
        return tf.nest.map_structure(lambda leaf: leaf.numpy()[0 if batch_size is None else ...], state)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: randomness.Seed = None) -> PolicyStep:
        outer = np.shape(time_step.step_type)
        inputs = [leaf.read(time_step, outer) for leaf in self._step_leaves]
        state_rank = 0
        if self._state_leaves:
            if policy_state is None or (isinstance(policy_state, tuple | list) and not policy_state):
                policy_state = self._get_initial_state(outer[0] if outer else None)
            # Stock drivers pair a single time step with a batch of one state.
            first = self._state_leaves[0]
            state_rank = int(bool(outer) or np.ndim(first.select(policy_state)) > len(first.shape))
            inputs += [leaf.read(policy_state, (*outer, 1)[:state_rank]) for leaf in self._state_leaves]
        if self.takes_seed:
            stateless = (self._key, next(self._draws)) if seed is None else randomness.as_seed(seed).numpy()
            inputs.append(np.asarray(stateless, np.int64))
        if self._host_rates:
            inputs.append(np.asarray(math.prod(rate.current() for rate in self._host_rates), np.float32))

        key = (len(outer), state_rank, None if self._is_ours else seed)
        call = self._calls.get(key) or self._calls.setdefault(key, self._trace(*key, inputs))
        return self._pack(iter(call(inputs)))

    def _trace(self, rank: int, state_rank: int, seed: int | None, inputs: list[np.ndarray]) -> DirectCall:
        """Returns the call for time steps and states with so many leading dimensions. `seed` is a stock policy's."""
        policy = self._policy

        def act(time_step: TimeStep, state: Nest, stateless: Nest, rate: Nest) -> PolicyStep:
            time_step = time_step if rank else _each(time_step, lambda leaf: leaf[None])
            state = state if state_rank else _each(state, lambda leaf: leaf[None])
            if self._is_ours:
                step, _ = policy.decide(time_step, state, *(stateless or [None]), *rate)
            else:
                step = policy.action(time_step, state, seed)
            action, info = (step.action, step.info) if rank else _each((step.action, step.info), lambda leaf: leaf[0])
            return PolicyStep(action, step.state if state_rank else _each(step.state, lambda leaf: leaf[0]), info)

        input_specs = (
            specs.batched(policy.time_step_spec, *[None] * rank),
            specs.batched(policy.policy_state_spec, *[None] * state_rank),
            [tf.TensorSpec([2], tf.int64)] if self.takes_seed else [],
            [tf.TensorSpec(inputs[-1].shape, tf.float32)] if self._host_rates else [],
        )
        jit_compile = policy.jit_compile if self._is_ours else False
        return direct_call("auto" if jit_compile is None else jit_compile, act, *input_specs)


def _each(tensors: Nest, function: Callable[[tf.Tensor], tf.Tensor]) -> Nest:
    return tf.nest.map_structure(function, tensors)


class _Leaf(NamedTuple):
    """One array of a nest. Following its path costs less than `tf.nest`, and lets an array be given as a list."""

    name: str
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: np.dtype

    def select(self, nest: Nest) -> Any:
        try:
            for key in self.path:
                nest = nest[key]
        except LookupError, TypeError:
            raise SpecError(f"The policy needs {self.name}, which is missing.") from None
        return nest

    def read(self, nest: Nest, outer: tuple[int, ...]) -> np.ndarray:
        array = np.asarray(self.select(nest), self.dtype)
        if array.shape != outer + self.shape:
            raise SpecError(f"{self.name} has shape {array.shape}, but the policy needs {outer + self.shape}.")
        return array


def _leaves(spec: Nest, name: str, path: tuple[Any, ...] = ()) -> list[_Leaf]:
    """Returns the leaves of a nest of array specs, in `tf.nest` order."""
    if not tf.nest.is_nested(spec):
        return [_Leaf(name, path, spec.shape, spec.dtype)]
    keys = sorted(spec) if isinstance(spec, Mapping) else range(len(spec))
    labels = zip(keys, getattr(spec, "_fields", keys), strict=True)
    return [leaf for key, label in labels for leaf in _leaves(spec[key], f"{name}/{label}", (*path, key))]


def _packer(spec: Nest) -> Callable[[Iterator[np.ndarray]], Nest]:
    """Returns a function that arranges leaves like `spec`, much sooner than `tf.nest` does."""
    if not tf.nest.is_nested(spec):
        return next
    if isinstance(spec, Mapping):
        entries = [(key, _packer(spec[key])) for key in sorted(spec)]
        mapping = collections.OrderedDict if isinstance(spec, collections.OrderedDict) else dict
        blank = dict.fromkeys(spec)  # Keeps the spec's order of keys.
        return lambda leaves: mapping(blank | {key: pack(leaves) for key, pack in entries})
    parts = [_packer(part) for part in spec]
    sequence = getattr(spec, "_make", list if isinstance(spec, list) else tuple)
    return lambda leaves: sequence([pack(leaves) for pack in parts])
