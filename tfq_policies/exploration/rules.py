"""From an action value to a way of acting on it: greedy, epsilon-greedy or Boltzmann.

Distributions and actions come as a nest like the action spec. An epsilon or a temperature is a scalar,
or one number a row `[...]`. Seeds are stateless, of shape `[2]`. Each function dispatches on the type of
the action value, so a new type registers its own: `@exploration.choose.register`.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import tensorflow as tf
import tensorflow_probability as tfp

from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.action_values.factored import FactoredActionValue
from tfq_policies.action_values.joint import JointActionValue
from tfq_policies.action_values.quadratic import QuadraticActionValue
from tfq_policies.core import masking, randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.distributions.box_exploration import ClippedGaussian, EpsilonUniform
from tfq_policies.distributions.joint_leaf import JointLeaf
from tfq_policies.distributions.shifted_categorical import ShiftedCategorical
from tfq_policies.errors import SpecError

type Rate = float | tf.Tensor

_COIN_SIDES = 2**24  # The most that float32 counts exactly.
_LARGEST_PLAIN_LOGIT = 64


@functools.singledispatch
def greedy(value: ActionValue) -> Nest:
    """Returns the distributions that always give the greedy action."""
    return tf.nest.map_structure(tfp.distributions.Deterministic, value.greedy_actions)


@functools.singledispatch
def epsilon_greedy(value: Any, epsilon: Rate) -> Nest:
    """Returns the distributions of a uniform legal action with probability `epsilon`, else the greedy one."""
    _refuse(value, "Epsilon-greedy")


@functools.singledispatch
def boltzmann(value: Any, temperature: Rate) -> Nest:
    """Returns the distributions proportional to `exp(Q / temperature)`. At temperature 0 they are greedy."""
    _refuse(value, "Boltzmann")


@functools.singledispatch
def choose(value: Any, epsilon: Rate, seed: tf.Tensor) -> tuple[Nest, tf.Tensor]:
    """Draws from `epsilon_greedy(value, epsilon)` without building it.

    Returns:
        The actions, and whether any branch of each row took a random action, bool `[...]`.
    """
    _refuse(value, "Epsilon-greedy")


@functools.singledispatch
def sample(value: Any, distributions: Nest, seed: tf.Tensor) -> Nest:
    """Draws once from the `distributions` that were made of `value`; by default, each leaf independently."""
    leaves = enumerate(tf.nest.flatten(distributions))
    # TFP's own classes take only int32 seeds.
    draws = [leaf.sample(seed=tf.cast(randomness.fold(seed, stream), tf.int32)) for stream, leaf in leaves]
    return tf.nest.pack_sequence_as(distributions, draws)


@functools.singledispatch
def log_probability(value: ActionValue, distributions: Nest, actions: Nest, action_spec: Nest) -> Nest:
    """Returns float32 `[...]` for each leaf of `actions`. Their sum is the whole action's log-probability."""

    def over_elements(distribution: tfp.distributions.Distribution, action: tf.Tensor, spec: Nest) -> tf.Tensor:
        element_axes = list(range(distribution.event_shape.rank - spec.shape.rank, 0))
        return tf.reduce_sum(tf.cast(distribution.log_prob(action), tf.float32), axis=element_axes)

    return tf.nest.map_structure(over_elements, distributions, actions, action_spec)


def _refuse(value: ActionValue, kind: str) -> NoReturn:
    raise SpecError(f"{kind} exploration is not defined for a {type(value).__name__}.")


def _by_row(rate: Rate, rank: int) -> tf.Tensor:
    """Returns `rate` as float32, with trailing axes so that its rows line up with a tensor of `rank`."""
    rate = tf.cast(rate, tf.float32)
    return rate[(..., *[None] * (rank - rate.shape.rank))] if 0 < rate.shape.rank < rank else rate


def _explorable(value: DiscreteActionValue, allowed: tf.Tensor | None) -> tf.Tensor | None:
    """Returns the legal actions that are `allowed`, or all the legal ones in a row where none is."""
    legal = None if value.mask is None else masking.playable(value.mask)
    allowed = masking.as_mask(allowed, value.q_values, "The exploration mask")
    if allowed is None:
        return legal
    if legal is None:
        return masking.playable(allowed)
    return legal & (allowed | ~tf.reduce_any(legal & allowed, axis=-1, keepdims=True))


@epsilon_greedy.register
def discrete_epsilon_greedy(value: DiscreteActionValue, epsilon: Rate, allowed: tf.Tensor | None = None) -> Nest:
    """`epsilon_greedy` for one range of actions, whose random actions may be held to an `allowed` mask."""
    epsilon = _by_row(epsilon, value.q_values.shape.rank)
    weights = masking.masked_fill(tf.ones_like(value.q_values, tf.float32), _explorable(value, allowed), 0.0)
    best = tf.one_hot(masking.masked_argmax(value.q_values, value.mask), tf.shape(value.q_values)[-1])
    probs = epsilon * weights / tf.reduce_sum(weights, axis=-1, keepdims=True) + (1.0 - epsilon) * best
    return ShiftedCategorical(probs=probs, dtype=value.dtype, shift=value.shift, mask=value.mask)


@choose.register
def discrete_choose(
    value: DiscreteActionValue, epsilon: Rate, seed: tf.Tensor, allowed: tf.Tensor | None = None
) -> tuple[Nest, tf.Tensor]:
    """`choose` for one range of actions, whose random actions may be held to an `allowed` mask."""
    best = masking.masked_argmax(value.q_values, value.mask)
    explorable = _explorable(value, allowed)
    # One Philox call tosses the coin and picks a place among the explorable actions.
    shape = tf.concat([tf.shape(best), [2]], axis=0)
    if explorable is None:
        draws = randomness.integers(shape, seed, tf.stack([_COIN_SIDES, tf.shape(value.q_values)[-1]]))
        random = draws[..., 1]
    else:
        seen = masking.running_count(explorable)
        draws = randomness.integers(shape, seed, tf.where([True, False], _COIN_SIDES, seen[..., -1:]))
        random = tf.reduce_sum(tf.cast(seen <= draws[..., 1:], tf.int32), axis=-1)
    explored = tf.cast(draws[..., 0], tf.float32) < _by_row(epsilon, best.shape.rank) * _COIN_SIDES
    return specs.to_action(tf.where(explored, random, best), value.shift, value.dtype), explored


@boltzmann.register
def _discrete_boltzmann(value: DiscreteActionValue, temperature: Rate) -> Nest:
    # Programs read the logits as Q / temperature, as stock has them. Only large ones stay centred, for precision.
    if isinstance(temperature, float) and temperature == 1:
        logits = masking.masked_fill(value.q_values, value.mask, value.q_values.dtype.min)
    else:
        temperature = _by_row(temperature, value.q_values.shape.rank - 1)
        logits = masking.tempered_logits(value.q_values, value.mask, temperature)
        top = tf.cast(masking.masked_max(value.q_values, value.mask), logits.dtype) / tf.cast(temperature, logits.dtype)
        logits += tf.stop_gradient(tf.where(tf.abs(top) < _LARGEST_PLAIN_LOGIT, top, 0))[..., None]
    return ShiftedCategorical(logits=logits, dtype=value.dtype, shift=value.shift, mask=value.mask)


def _each_branch(rule: Callable[..., Nest]) -> Callable[..., Nest]:
    def apply(value: FactoredActionValue, rate: Rate, **options: Any) -> Nest:
        return tf.nest.map_structure(lambda branch: rule(branch, rate, **options), value.branches)

    return apply


epsilon_greedy.register(FactoredActionValue, _each_branch(epsilon_greedy))
boltzmann.register(FactoredActionValue, _each_branch(boltzmann))


@choose.register
def _factored_choose(
    value: FactoredActionValue, epsilon: Rate, seed: tf.Tensor, **options: Any
) -> tuple[Nest, tf.Tensor]:
    batch_rank = value.max.shape.rank
    actions, explored = [], []
    for stream, branch in enumerate(tf.nest.flatten(value.branches)):
        action, is_random = choose(branch, epsilon, randomness.fold(seed, stream), **options)
        actions.append(action)
        explored.append(tf.reduce_any(is_random, axis=list(range(batch_rank, is_random.shape.rank))))
    return tf.nest.pack_sequence_as(value.branches, actions), functools.reduce(tf.logical_or, explored)


def _joint_leaves(value: JointActionValue, combination: ShiftedCategorical) -> Nest:
    tables = value.decode(tf.range(value.flat.n_actions, dtype=value.flat.dtype))
    logits = masking.centred_logits(combination.logits_parameter(), combination.mask)
    return tf.nest.map_structure(lambda table: JointLeaf(logits, table), tables)


def _allowed_combinations(value: JointActionValue, allowed: tf.Tensor | None) -> tf.Tensor | None:
    """Returns the combinations whose every element is `allowed`."""
    if allowed is None:
        return None
    count = value.flat.n_actions
    tables = tf.nest.flatten(value.decode(tf.range(count, dtype=value.flat.dtype)))
    places = tf.concat([tf.reshape(specs.to_index(table, table[0]), [count, -1]) for table in tables], axis=1)
    return tf.reduce_all(tf.gather(allowed, places), axis=1)


@epsilon_greedy.register
def _joint_epsilon_greedy(value: JointActionValue, epsilon: Rate, allowed: tf.Tensor | None = None) -> Nest:
    return _joint_leaves(value, discrete_epsilon_greedy(value.flat, epsilon, _allowed_combinations(value, allowed)))


@boltzmann.register
def _joint_boltzmann(value: JointActionValue, temperature: Rate) -> Nest:
    return _joint_leaves(value, boltzmann(value.flat, temperature))


@choose.register
def _joint_choose(
    value: JointActionValue, epsilon: Rate, seed: tf.Tensor, allowed: tf.Tensor | None = None
) -> tuple[Nest, tf.Tensor]:
    index, explored = discrete_choose(value.flat, epsilon, seed, _allowed_combinations(value, allowed))
    return value.decode(index), explored


@sample.register
def _joint_sample(value: JointActionValue, distributions: Nest, seed: tf.Tensor) -> Nest:
    return value.decode(tf.nest.flatten(distributions)[0].combination.sample(seed=seed))


@log_probability.register
def _joint_log_probability(value: JointActionValue, distributions: Nest, actions: Nest, action_spec: Nest) -> Nest:
    # Each leaf gets its log-probability given the leaves before it.
    agrees, so_far, parts = tf.constant(True), 0.0, []
    for leaf, action in zip(tf.nest.flatten(distributions), tf.nest.flatten(actions), strict=True):
        agrees &= leaf.matches(action)
        total = tf.cast(leaf.log_mass(agrees), tf.float32)
        parts.append(tf.minimum(total - so_far, 0.0))
        so_far = total
    return tf.nest.pack_sequence_as(actions, parts)


@epsilon_greedy.register
def _quadratic_epsilon_greedy(value: QuadraticActionValue, epsilon: Rate) -> EpsilonUniform:
    if value.min_action is None or value.max_action is None:
        raise SpecError("Epsilon-greedy exploration of a continuous action needs both of its bounds.")
    best = value.greedy_actions
    return EpsilonUniform(best, _by_row(epsilon, best.shape.rank - 1), value.min_action, value.max_action)


@choose.register
def _quadratic_choose(value: QuadraticActionValue, epsilon: Rate, seed: tf.Tensor) -> tuple[Nest, tf.Tensor]:
    actions, explored = _quadratic_epsilon_greedy(value, epsilon).draw(1, seed)
    return actions[0], explored[0]


@boltzmann.register
def _quadratic_boltzmann(value: QuadraticActionValue, temperature: Rate) -> ClippedGaussian:
    # Centred on the greedy action, which is mu unless mu is out of bounds, so that temperature 0 is greedy.
    best = value.greedy_actions
    temperature = _by_row(temperature, best.shape.rank - 1)
    return ClippedGaussian(best, value.mat, temperature, value.min_action, value.max_action)
