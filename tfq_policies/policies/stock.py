"""Lets the wrappers and exports treat any TF-Agents policy as one of ours."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import epsilon_greedy_policy, greedy_policy, q_policy, tf_policy
from tf_agents.specs import bandit_spec_utils
from tf_agents.trajectories import TimeStep

from tfq_policies import exploration
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.distributions.box_exploration import EpsilonUniform
from tfq_policies.distributions.shifted_categorical import ShiftedCategorical
from tfq_policies.errors import SpecError
from tfq_policies.networks.q_function import own_splitter
from tfq_policies.policies import bandit_info
from tfq_policies.policies.base import Evaluation, ValuePolicy, acts_on_its_value
from tfq_policies.xla.compilation import with_autograph

tfd = tfp.distributions


def as_value_policy(policy: tf_policy.TFPolicy) -> ValuePolicy:
    """Returns a policy with the action value behind `policy`: ours as it is, and any other through an adapter."""
    while type(policy) in (greedy_policy.GreedyPolicy, epsilon_greedy_policy.EpsilonGreedyPolicy):
        policy = policy.wrapped_policy
    return policy if acts_on_its_value(policy) else DistributionAdapter(policy)


class DistributionAdapter(ValuePolicy):
    """Acts on the distribution of another policy. The logits of a categorical stand for its Q-values."""

    def __init__(self, policy: tf_policy.TFPolicy) -> None:
        splitters = (getattr(inner, "observation_and_action_constraint_splitter", None) for inner in _layers(policy))
        observation = policy.time_step_spec.observation
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            emit_log_probability=policy.emit_log_probability,
            observation_and_action_constraint_splitter=next(filter(None, splitters), own_splitter(observation)),
            clip=False,
            # Other policies have settings of their own, which a trace would freeze.
            jit_compile=None if type(policy) is q_policy.QPolicy else False,
        )
        self._policy = policy
        self.accepts_per_arm_features = any(getattr(p, "accepts_per_arm_features", False) for p in _layers(policy))

    def _get_initial_state(self, batch_size: int | None) -> Nest:
        return self._policy.get_initial_state(batch_size)

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> Evaluation:
        try:
            step = with_autograph(self._policy.distribution)(time_step, policy_state)
        except NotImplementedError as error:
            name = type(self._policy).__name__
            raise SpecError(f"{name} has no distribution, which wrapping or exporting it needs.") from error
        leaf_specs, mask = tf.nest.flatten(self.action_spec), self._mask(time_step.observation)
        masks = [None] * len(leaf_specs) if mask is None else tf.nest.flatten(mask)
        if len(masks) != len(leaf_specs):
            raise SpecError(f"The action has {len(leaf_specs)} leaves, but its mask has {len(masks)}.")
        leaves = list(map(_Leaf, tf.nest.flatten(step.action), leaf_specs, masks, strict=True))
        is_one_categorical = not tf.nest.is_nested(self.action_spec) and leaves[0].is_categorical
        value: Nest
        if is_one_categorical and self.action_spec.shape.rank == 0:
            value = leaves[0].discrete_value()
        else:
            value = _Proposal(leaves, self.action_spec, tf.shape(time_step.step_type))
        return Evaluation(value, step.state, step.info, bandit_info.arm_features(self, time_step.observation))

    def _mask(self, observation: Nest) -> Nest:
        if self.observation_and_action_constraint_splitter is not None:
            return self.observation_and_action_constraint_splitter(observation)[1]
        if self.accepts_per_arm_features and bandit_spec_utils.NUM_ACTIONS_FEATURE_KEY in observation:
            count = specs.value_counts(self.action_spec).max()
            return tf.sequence_mask(observation[bandit_spec_utils.NUM_ACTIONS_FEATURE_KEY], count)
        return None

    def _explore(self, value: Nest, rate: None) -> Nest:
        if isinstance(value, _Proposal):
            return value.pack([leaf.distribution for leaf in value.leaves])
        return super()._explore(value, rate)

    def _draw(self, value: Nest, rate: None, seed: tf.Tensor) -> tuple[Nest, None]:
        actions, _ = super()._draw(value, rate, seed)
        return tf.nest.map_structure(_clip, actions, self.action_spec), None


def _layers(policy: tf_policy.TFPolicy | None) -> Iterator[tf_policy.TFPolicy]:
    """Yields a policy and those that it wraps: stock wrappers do not pass on their policy's splitter."""
    while policy is not None:
        yield policy
        policy = getattr(policy, "wrapped_policy", getattr(policy, "_wrapped_policy", None))


def _clip(action: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    if not hasattr(spec, "minimum"):
        return action
    wide = tf.cast(action, tf.int64) if spec.dtype.is_integer else action
    bounds = (np.asarray(bound, wide.dtype.as_numpy_dtype) for bound in (spec.minimum, spec.maximum))
    return tf.cast(tf.clip_by_value(wide, *bounds), spec.dtype)


@dataclasses.dataclass
class _Leaf:
    """The distribution of one leaf of the action, with its spec and mask."""

    distribution: tfp.distributions.Distribution
    spec: tf.TensorSpec
    mask: tf.Tensor | None

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.distribution, tfd.Categorical | tfd.FiniteDiscrete | ShiftedCategorical)

    def mode(self) -> tf.Tensor:
        if self.is_categorical:
            return self.discrete_value().greedy_actions
        try:
            return _clip(self.distribution.mode(), self.spec)
        except NotImplementedError:
            raise SpecError(f"A greedy policy needs a mode, and {self.distribution.name} has none.") from None

    def discrete_value(self) -> DiscreteActionValue:
        counts = specs.value_counts(self.spec)
        if self.is_categorical:
            scores = self.distribution.logits_parameter()
        else:
            scores = tf.one_hot(specs.to_index(self.mode(), self.spec.minimum), counts.max())
        mask = getattr(self.distribution, "mask", None)
        mask = self.mask if mask is None else mask
        if mask is not None:
            mask = tf.cast(mask, tf.bool)
            mask = mask[..., None, :] if self.spec.shape == [1] and mask.shape.rank < scores.shape.rank else mask
        if counts.min() < counts.max():
            exists = tf.sequence_mask(counts, counts.max())
            mask = exists if mask is None else mask & exists
        return DiscreteActionValue(scores, mask=mask, shift=self.spec.minimum, dtype=self.spec.dtype)

    def epsilon_greedy(self, epsilon: tf.Tensor, **allowed: tf.Tensor) -> tfp.distributions.Distribution:
        if self.spec.dtype.is_integer:
            return exploration.epsilon_greedy(self.discrete_value(), epsilon, **allowed)
        if not hasattr(self.spec, "minimum"):
            raise SpecError(f"Epsilon-greedy exploration needs a bounded action spec, but got {self.spec}.")
        shape, size, mode = self.spec.shape, self.spec.shape.num_elements(), self.mode()
        flat = tf.reshape(mode, tf.concat([tf.shape(mode)[: mode.shape.rank - shape.rank], [size]], axis=0))
        low, high = (np.broadcast_to(bound, shape).reshape(size) for bound in (self.spec.minimum, self.spec.maximum))
        reshape = tfp.bijectors.Reshape(shape.as_list(), [size])
        return tfd.TransformedDistribution(EpsilonUniform(flat, epsilon, low, high), reshape)


@dataclasses.dataclass
class _Proposal:
    """Distributions of any kind, in place of an action value. As in stock, one coin decides for every leaf."""

    leaves: list[_Leaf]
    action_spec: Nest
    batch_shape: tf.Tensor

    def pack(self, leaves: list[Nest]) -> Nest:
        return tf.nest.pack_sequence_as(self.action_spec, leaves)

    @property
    def greedy_actions(self) -> Nest:
        return self.pack([leaf.mode() for leaf in self.leaves])


@exploration.epsilon_greedy.register
def _epsilon_greedy(value: _Proposal, epsilon: tf.Tensor, **allowed: tf.Tensor) -> Nest:
    return value.pack([leaf.epsilon_greedy(epsilon, **allowed) for leaf in value.leaves])


@exploration.choose.register
def _choose(value: _Proposal, epsilon: tf.Tensor, seed: tf.Tensor, **allowed: tf.Tensor) -> tuple[Nest, tf.Tensor]:
    explored = randomness.uniform(value.batch_shape, seed) < epsilon
    distributions = _epsilon_greedy(value, tf.cast(explored, tf.float32), **allowed)
    return exploration.sample(value, distributions, seed), explored


@exploration.boltzmann.register
def _boltzmann(value: _Proposal, temperature: tf.Tensor) -> Nest:
    for leaf in value.leaves:
        if not leaf.is_categorical:
            raise SpecError(f"Boltzmann exploration needs logits, and {leaf.distribution.name} has none.")
    return value.pack([exploration.boltzmann(leaf.discrete_value(), temperature) for leaf in value.leaves])
