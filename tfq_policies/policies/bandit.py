"""Boltzmann exploration for TF-Agents bandits."""

from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf
from tf_agents.bandits.networks import heteroscedastic_q_network
from tf_agents.bandits.policies import boltzmann_reward_prediction_policy, constraints
from tf_agents.networks import network
from tf_agents.policies import utils
from tf_agents.trajectories import TimeStep

from tfq_policies import exploration
from tfq_policies.action_values.base import ActionValue
from tfq_policies.action_values.discrete import DiscreteActionValue
from tfq_policies.core import masking, randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.core.stock_classes import overridden
from tfq_policies.errors import ConfigError, SpecError
from tfq_policies.policies import bandit_info
from tfq_policies.policies.base import Evaluation, ValuePolicy
from tfq_policies.xla.hyperparameter import Source

_CONSTRAINTS, _GUMBEL = 1, 2  # Random streams; the arm is drawn from stream 0.


class BoltzmannRewardPredictionPolicy(ValuePolicy, boltzmann_reward_prediction_policy.BoltzmannRewardPredictionPolicy):
    """Samples arms in proportion to `exp(predicted reward / temperature)`, with stock's arguments.

    An arm is playable if the splitter's mask (or the `num_actions` feature) allows it and it passes a random
    draw at its constraints' probability of being feasible. A row in which none passes keeps the splitter's
    mask. The log-probability is given that draw. A seed fixes both the draw and the arm.

    With `boltzmann_gumbel_exploration_constant`, it takes the best arm after adding Gumbel noise that shrinks
    with each arm's count in `num_samples_list` (Cesa-Bianchi et al., 2017).
    """

    is_tempered = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        reward_network: network.Network,
        temperature: Source = 1.0,
        boltzmann_gumbel_exploration_constant: float | None = None,
        observation_and_action_constraint_splitter: Callable[[Nest], tuple[Nest, Nest]] | None = None,
        accepts_per_arm_features: bool = False,
        constraints: Iterable[constraints.BaseConstraint] = (),
        emit_policy_info: tuple[str, ...] = (),
        num_samples_list: Sequence[tf.Variable] = (),
        name: str | None = None,
    ) -> None:
        constraints = list(constraints)
        draws_to_evaluate = bool(constraints) or boltzmann_gumbel_exploration_constant is not None
        super().__init__(
            time_step_spec,
            action_spec,
            reward_network,
            temperature,
            boltzmann_gumbel_exploration_constant,
            observation_and_action_constraint_splitter,
            accepts_per_arm_features,
            constraints,
            emit_policy_info,
            num_samples_list,
            name,
            # `distribution` has no seed for those draws, and XLA would ignore the global one.
            jit_compile=False if draws_to_evaluate else None,
        )
        if hook := overridden(self, ["_action_distribution", "_maybe_save_chosen_arm_features"]):
            raise ConfigError(f"{type(self).__name__} overrides {hook}, which only TF-Agents' own class calls.")
        self.rates = [self._rate_from("_temperature", "_get_temperature_value")]

    def _predict(self, time_step: TimeStep, state: Nest, seed: randomness.Seed) -> tuple[DiscreteActionValue, Nest]:
        splitter, count = self.observation_and_action_constraint_splitter, specs.value_counts(self.action_spec).item()
        features = time_step.observation if splitter is None else splitter(time_step.observation)[0]
        rewards, state = self._reward_network(features, time_step.step_type, state)
        if isinstance(self._reward_network, heteroscedastic_q_network.HeteroscedasticQNetwork):
            rewards = rewards.q_value_logits
        if rewards.shape[-1] not in (None, count):
            raise SpecError(
                f"The number of actions ({count}) does not match the reward_network output size ({rewards.shape[-1]})."
            )
        mask = constraints.construct_mask_from_multiple_sources(time_step.observation, splitter, (), count)
        mask = masking.as_mask(specs.split_mask(features)[1] if mask is None else mask, rewards)
        if self._constraints:
            chance = constraints.compute_feasibility_probability(
                features, self._constraints, tf.shape(rewards)[0], count, mask
            )
            feasible = _uniform_like(chance, seed, _CONSTRAINTS) < chance
            mask = tf.where(tf.reduce_any(feasible, axis=-1, keepdims=True), feasible, True if mask is None else mask)
        shift = self.action_spec.minimum.item()
        return DiscreteActionValue(rewards, mask=mask, shift=shift, dtype=self.action_spec.dtype), state

    def _evaluate(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor | None) -> Evaluation:
        value, state = self._predict(time_step, policy_state, seed)
        rewards, arms = value.q_values, bandit_info.arm_features(self, time_step.observation)
        if self._boltzmann_gumbel_exploration_constant is not None:
            value = self._perturb(value, seed)
        if self.action_spec.shape.rank:
            value = value[:, None]

        fields = {}
        if utils.InfoFields.PREDICTED_REWARDS_MEAN in self._emit_policy_info:
            fields["predicted_rewards_mean"] = rewards
        if utils.InfoFields.BANDIT_POLICY_TYPE in self._emit_policy_info:
            fields["bandit_policy_type"] = tf.fill(tf.shape(rewards[..., :1]), utils.BanditPolicyType.BOLTZMANN)
        if self.accepts_per_arm_features:  # No arm is chosen yet.
            fields["chosen_arm_features"] = tf.nest.map_structure(lambda leaf: tf.zeros_like(leaf[:, 0]), arms)
        return Evaluation(value, state, type(self.info_spec)(**fields), arms)

    def _perturb(self, value: DiscreteActionValue, seed: randomness.Seed) -> DiscreteActionValue:
        counts = tf.stack([tf.cast(count, tf.float32) for count in self._num_samples_list], axis=-1)
        scale = tf.math.divide_no_nan(tf.cast(self._boltzmann_gumbel_exploration_constant, tf.float32), tf.sqrt(counts))
        gumbel = -tf.math.log(-tf.math.log(_uniform_like(value.q_values, seed, _GUMBEL)))
        noisy = tf.cast(value.q_values, tf.float32) + scale * gumbel
        return DiscreteActionValue(noisy, mask=value.mask, shift=value.shift, dtype=value.dtype)

    def _explore(self, value: ActionValue, rate: tf.Tensor) -> Nest:
        return exploration.boltzmann(value, rate if self._boltzmann_gumbel_exploration_constant is None else 0.0)


def _uniform_like(values: tf.Tensor, seed: randomness.Seed, stream: int) -> tf.Tensor:
    return randomness.uniform(tf.shape(values), randomness.fold(randomness.as_seed(seed), stream))
