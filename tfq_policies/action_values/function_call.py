"""A function and its arguments, as in StarCraft II (Vinyals et al., 2017)."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.action_values.arguments import ArgumentValues
from tfq_policies.action_values.base import ActionValue, Estimate, describe
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.function_table import FUNCTION, FunctionTable
from tfq_policies.core import masking, specs

Entries = dict[str, tf.Tensor]


class FunctionCallActionValue(ActionValue):
    """Q(s, f, a) is the mean of function f's Q-value and those of the arguments that f uses, given f.

    An action is a dict like the table's `action_spec()`. An argument that the function does not use is 0 when
    acting, and is ignored when evaluating.

    Attributes:
        function: The functions' own values, masked by what is available.
        arguments: The values of each argument that some function uses.
    """

    def __init__(
        self,
        function: DiscreteActionValue,
        arguments: Mapping[str, ArgumentValues],
        table: FunctionTable,
        dtypes: Mapping[str, tf.DType],
    ) -> None:
        """`dtypes` are those of the action's entries."""
        self.function = function
        self.arguments = arguments
        self.table = table
        self.dtypes = dtypes

    def is_used(self, name: str, function: tf.Tensor) -> tf.Tensor:
        """Says whether each of `function`, `[...]`, uses an argument."""
        return tf.gather(self.table.uses[name], self._in_range(function))

    def given(self, name: str, function: tf.Tensor) -> DiscreteActionValue:
        """Returns an argument's values under `function`, `[...]`. They mean nothing where it is not used."""
        return self.arguments[name].given(tf.gather(self._places(name), self._in_range(function)))

    def _in_range(self, function: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.cast(function, tf.int32), 0, self.function.n_actions - 1)

    def _places(self, name: str) -> np.ndarray:
        """Returns each function's place among those that use an argument."""
        return np.maximum(np.cumsum(self.table.uses[name], dtype=np.int32) - 1, 0)

    @functools.cached_property
    def best_calls(self) -> DiscreteActionValue:
        """The value of each available function with its best arguments, for choosing. It has no gradient."""
        total, mask = masking.widen(self.function.q_values), self.function.mask
        wanted = masking.masked_fill(tf.ones_like(total), mask, 0.0) > 0
        for name, argument in self.arguments.items():
            uses = self.table.uses[name]
            best = argument.best(tf.gather(wanted, np.flatnonzero(uses), axis=-1))
            total += tf.where(uses, best if best.shape[-1] == 1 else tf.gather(best, self._places(name), axis=-1), 0)
        parts = np.array([1 + len(used) for used in self.table.arguments], np.float32)
        return DiscreteActionValue(tf.stop_gradient(total / parts), mask=mask)

    def to_actions(self, indices: Entries) -> Entries:
        """Returns the environment's form of a position in each entry. An unused argument may be left out."""
        function = indices[FUNCTION]
        positions = {FUNCTION: function} | {
            name: tf.where(self.is_used(name, function), indices.get(name, 0), 0) for name in self.table.argument_names
        }
        return {name: tf.cast(self.table.to_argument(name, positions[name]), self.dtypes[name]) for name in self.dtypes}

    @property
    def greedy_actions(self) -> Entries:
        function = self.best_calls.greedy_actions
        best = {name: self.given(name, function).greedy_actions for name in self.arguments}
        return self.to_actions({FUNCTION: function, **best})

    @property
    def q_values(self) -> Entries:
        """Each function's best value, `-inf` if it is not available, and the greedy function's argument values."""
        calls = self.best_calls
        values = {FUNCTION: masking.masked_fill(calls.q_values, calls.mask, -np.inf)}
        for name in self.arguments:
            flat = self.given(name, calls.greedy_actions).q_values
            flat = specs.where_rows(self.is_used(name, calls.greedy_actions), flat, tf.zeros((), flat.dtype))
            values[name] = specs.reshape_inner(flat, flat.shape.rank - 1, self.table.shape(name))
        return values

    def _parts(self, actions: Entries) -> tuple[list[tuple[DiscreteActionValue, tf.Tensor]], tf.Tensor]:
        """Returns each entry's values with the position taken in it, and their shares `[..., P]`."""
        function = self.table.to_index(FUNCTION, actions[FUNCTION])
        parts, used = [(self.function, function)], [tf.ones_like(function, tf.bool)]
        for name in self.arguments:
            used.append(self.is_used(name, function))
            parts.append((self.given(name, function), tf.where(used[-1], self.table.to_index(name, actions[name]), 0)))
        counted = tf.cast(tf.stack(used, axis=-1), self.function.q_values.dtype)
        return parts, counted / tf.reduce_sum(counted, axis=-1, keepdims=True)

    def evaluate_actions(self, actions: Entries) -> tf.Tensor:
        parts, weights = self._parts(actions)
        values = tf.stack([value.evaluate_actions(index) for value, index in parts], axis=-1)
        return tf.reduce_sum(weights * tf.where(weights > 0, values, 0), axis=-1)

    def estimate(self, actions: Entries) -> Estimate:
        parts, weights = self._parts(actions)
        numbers = tf.concat([value.estimate(index).parts for value, index in parts], axis=-2)
        return Estimate(tf.where(weights[..., None] > 0, numbers, 0), weights)

    @property
    def has_legal_action(self) -> tf.Tensor:
        return self.function.has_legal_action

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return (*self.function.params, *(param for argument in self.arguments.values() for param in argument.params))

    def __getitem__(self, index: Any) -> FunctionCallActionValue:
        arguments = {name: argument[index] for name, argument in self.arguments.items()}
        return FunctionCallActionValue(self.function[index], arguments, self.table, self.dtypes)

    def __repr__(self) -> str:
        return f"FunctionCallActionValue(greedy_actions={tf.nest.map_structure(describe, self.greedy_actions)})"
