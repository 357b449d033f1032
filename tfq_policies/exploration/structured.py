"""Registers with `rules` how to explore function calls and binned actions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfq_policies.action_values.binned import BinnedActionValue
from tfq_policies.action_values.function_call import Entries, FunctionCallActionValue
from tfq_policies.action_values.function_table import FUNCTION
from tfq_policies.core import masking, randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.distributions.binned import Binned
from tfq_policies.distributions.joint_leaf import JointLeaf
from tfq_policies.distributions.shifted_categorical import ShiftedCategorical
from tfq_policies.exploration import rules
from tfq_policies.exploration.rules import Rate

Rule = Callable[..., Any]
EntryDistributions = dict[str, ShiftedCategorical]


class CallDistributions(dict):
    """The distribution of the function, and of each argument under the greedy function, as actions.

    Attributes:
        given: Returns `entry_distributions` under any function, which is what drawing and scoring need.
    """

    given: Callable[[tf.Tensor], EntryDistributions]


def entry_distributions(
    value: FunctionCallActionValue, rule: Rule, rate: Rate, function: tf.Tensor
) -> EntryDistributions:
    """Returns the distribution of the position in each head, once `function`, `[...]`, has been drawn.

    `rule` is `rules.epsilon_greedy` or `rules.boltzmann`. An unused argument is certain to be 0.
    """
    heads = {FUNCTION: rule(value.best_calls, rate)}
    for name in value.table.argument_names:
        certain = np.where(np.arange(value.table.size(name)), -np.inf, 0).astype(np.float32)
        logits = certain
        if name in value.arguments:
            drawn = rule(value.given(name, function), rate)
            logits = tf.cast(masking.centred_logits(drawn.logits_parameter(), drawn.mask), tf.float32)
        heads[name] = ShiftedCategorical(tf.where(value.is_used(name, function)[..., None], logits, certain))
    return heads


def _call_distributions(rule: Rule, value: FunctionCallActionValue, rate: Rate) -> CallDistributions:
    given = functools.partial(entry_distributions, value, rule, rate)
    heads, distributions = given(value.best_calls.greedy_actions), CallDistributions()
    for name, dtype in value.dtypes.items():
        if name in value.table.spatial:
            points = value.table.to_argument(name, tf.range(value.table.size(name)))
            distributions[name] = JointLeaf(heads[name].logits, tf.cast(points, dtype))
        else:
            distributions[name] = heads[name].copy(dtype=dtype)
    distributions.given = given
    return distributions


@rules.choose.register
def _choose_call(value: FunctionCallActionValue, epsilon: Rate, seed: tf.Tensor) -> tuple[Entries, tf.Tensor]:
    function, explored = rules.choose(value.best_calls, epsilon, randomness.fold(seed, 0))
    indices = {FUNCTION: function}
    for stream, name in enumerate(value.arguments, start=1):
        values = value.given(name, function)
        indices[name], is_random = rules.choose(values, epsilon, randomness.fold(seed, stream))
        explored |= is_random & value.is_used(name, function)
    return value.to_actions(indices), explored


@rules.sample.register
def _sample_call(value: FunctionCallActionValue, distributions: CallDistributions, seed: tf.Tensor) -> Entries:
    function = tf.cast(distributions[FUNCTION].sample(seed=randomness.fold(seed, 0)), tf.int32)
    heads, streams = distributions.given(function), enumerate(value.arguments, start=1)
    indices = {name: heads[name].sample(seed=randomness.fold(seed, stream)) for stream, name in streams}
    return value.to_actions({FUNCTION: function, **indices})


@rules.log_probability.register
def _call_log_probability(
    value: FunctionCallActionValue, distributions: CallDistributions, actions: Entries, action_spec: Nest
) -> Entries:
    function = actions[FUNCTION]
    heads, logs = distributions.given(function), {}
    for name in action_spec:
        own = tf.cast(heads[name].log_prob(value.table.to_index(name, actions[name])), tf.float32)
        logs[name] = own if name == FUNCTION else specs.where_rows(value.is_used(name, function), own, tf.zeros(()))
    return logs


def _binned_distributions(rule: Rule, value: BinnedActionValue, rate: Rate) -> Nest:
    return value.map_continuous(Binned, rule(value.indices, rate))


def _of_indices(value: BinnedActionValue, distributions: Nest) -> Nest:
    return value.map_continuous(lambda binned, *_: binned.distribution, distributions)


@rules.choose.register
def _choose_binned(value: BinnedActionValue, epsilon: Rate, seed: tf.Tensor) -> tuple[Nest, tf.Tensor]:
    indices, explored = rules.choose(value.indices, epsilon, seed)
    return value.decode(indices), explored


@rules.sample.register
def _sample_binned(value: BinnedActionValue, distributions: Nest, seed: tf.Tensor) -> Nest:
    return value.decode(rules.sample(value.indices, _of_indices(value, distributions), seed))


@rules.log_probability.register
def _binned_log_probability(value: BinnedActionValue, distributions: Nest, actions: Nest, action_spec: Nest) -> Nest:
    of_indices = _of_indices(value, distributions)
    return rules.log_probability(value.indices, of_indices, value.encode(actions), action_spec)


for _rule in (rules.epsilon_greedy, rules.boltzmann):
    _rule.register(FunctionCallActionValue, functools.partial(_call_distributions, _rule))
    _rule.register(BinnedActionValue, functools.partial(_binned_distributions, _rule))
