"""The fast way to act from NumPy."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.policies import py_policy, py_tf_eager_policy, tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep

from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import replaces
from tfq_policies.errors import SpecError
from tfq_policies.policies import conversion
from tfq_policies.policies.base import acts_on_its_value, python_state
from tfq_policies.xla.direct_call import DirectCall
from tfq_policies.xla.faithful import Faithful
from tfq_policies.xla.packing import packer


@replaces(py_tf_eager_policy.PyTFEagerPolicy)
class CompiledPolicy(py_policy.PyPolicy):
    """Runs a `TFPolicy` from NumPy to NumPy in one compiled call, on its weights as they are at that call.

    A time step is one step, or a batch `[B]` or `[B, T]`, as its `step_type` says; actions and info have
    the same leading dimensions. Each batch size compiles once. Random numbers follow the `tf.random.set_seed`
    in force at construction, unless `action` is given a seed.

    It accepts `PyTFEagerPolicy`'s `use_tf_function` and `batch_time_steps`, and needs neither.
    """

    def __init__(
        self, policy: tf_policy.TFPolicy, use_tf_function: bool = False, batch_time_steps: bool = True
    ) -> None:
        super().__init__(
            *map(
                tensor_spec.to_nest_array_spec,
                (policy.time_step_spec, policy.action_spec, policy.policy_state_spec, policy.info_spec),
            ),
            policy.observation_and_action_constraint_splitter,
        )
        self._policy = conversion.replace_stock_wrapper(policy)
        self._is_ours = acts_on_its_value(self._policy)
        self.takes_seed = self._is_ours and self._policy.is_stochastic
        self._rates = list(self._policy.rates) if self._is_ours else []
        self._key = int(randomness.as_seed(None)[0]) if self.takes_seed else 0
        self._draws = itertools.count()
        self._step_leaves = _leaves(self.time_step_spec, "time_step")
        self._state_leaves = _leaves(self.policy_state_spec, "policy_state")
        self._pack = packer(self.policy_step_spec)
        self._calls: dict[tuple[Any, ...], Faithful] = {}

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
        # A rate that is no variable's is passed in, since a program may assign another.
        if has_rate := any(rate.needs_python or isinstance(rate.source, float | int) for rate in self._rates):
            inputs.append(np.asarray(math.prod(rate.current() for rate in self._rates), np.float32))

        key = (len(outer), state_rank, None if self._is_ours else seed, inputs[-1].shape if has_rate else None)
        call = self._calls.get(key) or self._calls.setdefault(key, self._call_for(*key))
        return self._pack(iter(call(inputs)))

    def _call_for(self, rank: int, state_rank: int, seed: int | None, rate_shape: tuple[int, ...] | None) -> Faithful:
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
            [] if rate_shape is None else [tf.TensorSpec(rate_shape, tf.float32)],
        )

        def uncompiled(inputs: list[np.ndarray]) -> list[np.ndarray]:
            step = act(*tf.nest.pack_sequence_as(input_specs, [tf.constant(leaf) for leaf in inputs]))
            return [np.asarray(leaf) for leaf in tf.nest.flatten(step)]

        def trace(with_xla: bool, _: list[np.ndarray]) -> tuple[DirectCall, Any]:
            call = DirectCall(act, input_specs, with_xla)
            return call, call.concrete

        jit_compile, state = policy.jit_compile if self._is_ours else False, functools.partial(python_state, policy)
        return Faithful("A policy", uncompiled, state, jit_compile or None, trace, jit_compile is not False)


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
