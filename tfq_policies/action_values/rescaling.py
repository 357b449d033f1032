"""An action value in other units."""

import copy
import dataclasses
import functools
from typing import Any

import tensorflow as tf

from tfq_policies.action_values.arguments import ArgumentValues
from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.binned import BinnedActionValue
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.factored import FactoredActionValue
from tfq_policies.action_values.function_call import FunctionCallActionValue
from tfq_policies.action_values.joint import JointActionValue
from tfq_policies.action_values.quadratic import QuadraticActionValue
from tfq_policies.errors import SpecError


@functools.singledispatch
def rescaled(value: Any, scale: tf.Tensor, shift: tf.Tensor) -> ActionValue:
    """Returns the action value `scale * value + shift`, for a positive `scale`. A new type registers its own."""
    raise SpecError(f"A {type(value).__name__} cannot be put in other units. Set normalize_rewards to false.")


def _with_returns(value: Any, names: tuple[str, ...], scale: tf.Tensor, shift: tf.Tensor) -> Any:
    """Returns a copy, of the same subclass, in which those of the attributes `names` that it has are rescaled."""
    result = copy.copy(value)
    for name in (name for name in names if name in vars(value)):
        returns = getattr(value, name)
        setattr(result, name, tf.cast(scale, returns.dtype) * returns + tf.cast(shift, returns.dtype))
    return result


@rescaled.register
def _discrete(value: DiscreteActionValue, scale: tf.Tensor, shift: tf.Tensor) -> Any:
    return _with_returns(value, ("q_values", "quantiles", "z_values"), scale, shift)


@rescaled.register
def _quadratic(value: QuadraticActionValue, scale: tf.Tensor, shift: tf.Tensor) -> ActionValue:
    return _with_returns(_with_returns(value, ("v",), scale, shift), ("mat",), scale, 0.0)


@rescaled.register
def _factored(value: FactoredActionValue, scale: tf.Tensor, shift: tf.Tensor) -> ActionValue:
    branches = tf.nest.map_structure(lambda branch: rescaled(branch, scale, shift), value.branches)
    return FactoredActionValue(branches, value.batch_rank)


@rescaled.register
def _joint(value: JointActionValue, scale: tf.Tensor, shift: tf.Tensor) -> ActionValue:
    return JointActionValue(_discrete(value.flat, scale, shift), value.action_spec, value.marginal)


@rescaled.register
def _binned(value: BinnedActionValue, scale: tf.Tensor, shift: tf.Tensor) -> ActionValue:
    return BinnedActionValue(rescaled(value.indices, scale, shift), value.action_spec, value.bins)


@rescaled.register
def _function_call(value: FunctionCallActionValue, scale: tf.Tensor, shift: tf.Tensor) -> ActionValue:
    arguments = {name: _RescaledArgument(argument, scale, shift) for name, argument in value.arguments.items()}
    return FunctionCallActionValue(_discrete(value.function, scale, shift), arguments, value.table, value.dtypes)


@dataclasses.dataclass(frozen=True)
class _RescaledArgument(ArgumentValues):
    inner: ArgumentValues
    scale: tf.Tensor
    shift: tf.Tensor

    def given(self, user: tf.Tensor) -> DiscreteActionValue:
        return _discrete(self.inner.given(user), self.scale, self.shift)

    def best(self, wanted: tf.Tensor) -> tf.Tensor:
        return self.scale * self.inner.best(wanted) + self.shift

    @property
    def params(self) -> tuple[tf.Tensor, ...]:
        return self.inner.params

    def __getitem__(self, index: Any) -> ArgumentValues:
        return dataclasses.replace(self, inner=self.inner[index])
