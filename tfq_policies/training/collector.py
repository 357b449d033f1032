"""The half of training that meets the environment: it stores what happened, and chooses what to do next."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tf_agents.trajectories import StepType, TimeStep, Trajectory

from tfq_policies.action_values.base import ActionValue
from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.environments.base import IDLE
from tfq_policies.exploration.strategies import Exploration
from tfq_policies.networks.normalization import Normalizer
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.policies.base import ValuePolicy
from tfq_policies.training import faults
from tfq_policies.training.action_counts import ActionCounts
from tfq_policies.training.counters import Counters
from tfq_policies.training.faults import Fault
from tfq_policies.xla.table import Table

_FLOAT = tf.TensorSpec([], tf.float32)
_ACTING_STREAM = 0

type Observer = Callable[[Trajectory, tf.Tensor], None]
"""Takes a frame `[num_envs]`, and for which of the environments it is real."""


class Episode(NamedTuple):
    """An episode so far, and the value that was predicted at its start."""

    total_reward: tf.Tensor
    length: tf.Tensor
    discounted_return: tf.Tensor
    discount: tf.Tensor
    q_value: tf.Tensor


class EnvState(NamedTuple):
    """What is remembered of each environment: its latest frame, which still lacks its outcome, and its episode."""

    has_frame: tf.Tensor
    step_type: tf.Tensor
    observation: Nest
    action: Nest
    state_before: Nest
    state_after: Nest
    preprocessing_state: Nest
    episode: Episode
    exploration_state: Nest


class Acted(NamedTuple):
    """The actions `[num_envs]` to take, whether each is exploratory, the epsilon or temperature, and a `Fault` code."""

    action: Nest
    explored: tf.Tensor
    rate: tf.Tensor
    steps: tf.Tensor
    fault: tf.Tensor


def frame_spec(preprocessing: Preprocessing, policy: ValuePolicy) -> Trajectory:
    """Returns the spec of the frames that a collector gives. Their `policy_info` is the network's state."""
    step_type = policy.time_step_spec.step_type
    fields = (preprocessing.frame_spec, policy.action_spec, policy.policy_state_spec)
    return Trajectory(step_type, *fields, step_type, _FLOAT, _FLOAT)


class Collector(tf.Module):
    """Acts in `num_envs` environments, and hands each finished frame to `observer`. It runs eagerly or under XLA.

    Args:
        preprocessing: Makes what is stored of the environment's observation.
        normalizer: Stands between that and `policy`.
        policy: Gives the action value that `exploration` chooses from, at the epsilon or temperature `rate()`.
        gamma: Discounts the returns that are reported beside the predicted values.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        normalizer: Normalizer,
        policy: ValuePolicy,
        exploration: Exploration,
        rate: Callable[[], tf.Tensor],
        observer: Observer,
        counters: Counters,
        num_envs: int,
        gamma: float,
        seed: int,
    ) -> None:
        super().__init__(name="collector")
        self.num_envs, self.rate, self.action_counts = num_envs, rate, ActionCounts(policy.action_spec)
        self._preprocessing, self._policy, self._exploration = preprocessing, policy, exploration
        self._normalizer = normalizer
        self.observer, self.counters, self._gamma, self._streams = observer, counters, gamma, randomness.Streams(seed)
        frame = frame_spec(preprocessing, policy)
        states = (frame.policy_info, frame.policy_info, preprocessing.state_spec)
        extras = (Episode(*[_FLOAT] * len(Episode._fields)), exploration.state_spec(frame.action))
        spec = EnvState(frame.step_type, frame.step_type, frame.observation, frame.action, *states, *extras)
        self.env_states = Table(spec, num_envs, "envs")

    @property
    def frame_spec(self) -> Trajectory:
        return frame_spec(self._preprocessing, self._policy)

    @property
    def time_step_spec(self) -> TimeStep:
        """The spec of what `step` takes from each environment."""
        return self._policy.time_step_spec._replace(observation=self._preprocessing.input_spec)

    def pending_action(self) -> Nest:
        """Returns the actions that the last step chose."""
        return self.env_states.read(part=lambda env: env.action)

    def step(
        self, time_step: TimeStep, learn: Callable[[], tf.Tensor] | None = None, observer: Observer | None = None
    ) -> Acted:
        """Stores the outcome of the last actions, and chooses the next. An impossible step changes nothing.

        `learn` is called in between, and says whether its updates were finite. `observer` replaces the usual one.
        """
        env, is_first = self.env_states.read(), tf.equal(time_step.step_type, StepType.FIRST)
        observation, memory = self._preprocessing(time_step.observation, time_step.step_type, env.preprocessing_state)
        frame = self._preprocessing.newest_frame(observation)
        state = specs.where_rows(is_first, self._policy.get_initial_state(self.num_envs), env.state_after)

        def evaluate() -> tuple[ActionValue, Nest]:
            step = time_step._replace(observation=self._normalizer.observation(observation))
            value, state_after = self._policy.action_value(step, state)
            return self._normalizer.action_value(value), state_after

        value, state_after = evaluate()
        fault = _fault_of(time_step, frame, value)
        moved = tf.not_equal(time_step.step_type, IDLE) & tf.equal(fault, 0)
        episode = self._store(env, time_step, moved, observer or self.observer)
        if learn:
            fault = tf.maximum(fault, Fault.DIVERGED.code(~learn()))
            # Of the value above, only the mask is then used, so a graph still runs the network once.
            value, state_after = evaluate()

        rate, seed = self.rate(), self._streams.counted(self.counters.read().batches, _ACTING_STREAM)
        fresh = tf.nest.map_structure(tf.zeros_like, env.exploration_state)
        choice = self._exploration.choose(value, rate, seed, specs.where_rows(is_first, fresh, env.exploration_state))
        episode = episode._replace(q_value=tf.where(is_first, tf.cast(value.max, tf.float32), episode.q_value))
        latest = (tf.ones_like(env.has_frame), time_step.step_type, frame, choice.action)
        after = tf.nest.flatten(EnvState(*latest, state, state_after, memory, episode, choice.state))
        after = specs.where_rows(moved, tf.nest.pack_sequence_as(env, after), env)
        self.env_states.write(after)
        return Acted(after.action, choice.explored, rate, self.counters.steps(), fault)

    def _store(self, env: EnvState, outcome: TimeStep, moved: tf.Tensor, observer: Observer) -> Episode:
        """Completes each environment's frame and counts its step. Returns its episode so far."""
        fields = (env.step_type, env.observation, env.action, env.state_before)
        observer(Trajectory(*fields, *outcome[:3]), moved & (env.has_frame > 0))
        stepped = moved & tf.not_equal(outcome.step_type, StepType.FIRST)
        ended = moved & tf.equal(outcome.step_type, StepType.LAST)
        before = env.episode
        episode = Episode(
            tf.where(stepped, before.total_reward + outcome.reward, 0.0),
            tf.where(stepped, before.length + 1, 0.0),
            tf.where(stepped, before.discounted_return + before.discount * outcome.reward, 0.0),
            tf.where(stepped, before.discount * self._gamma * outcome.discount, 1.0),
            before.q_value,
        )
        finished = (tf.ones_like(episode.length), *episode)
        episodes, returns, lengths, discounted, _, q_values = tf.unstack(
            tf.reduce_sum(tf.where(ended, tf.stack(finished), 0.0), axis=1)
        )
        self.counters.add(
            self.action_counts(env.action, stepped),
            steps=tf.reduce_sum(tf.cast(stepped, tf.float32)),
            batches=tf.reduce_any(moved),
            episodes=episodes,
            returns=returns,
            lengths=lengths,
            q_values=q_values,
            discounted_returns=discounted,
        )
        return episode


def _fault_of(time_step: TimeStep, frame: Nest, value: ActionValue) -> tf.Tensor:
    goes_on = tf.equal(time_step.step_type, StepType.FIRST) | tf.equal(time_step.step_type, StepType.MID)
    codes = (
        Fault.NO_LEGAL_ACTION.code(goes_on & ~value.has_legal_action),
        Fault.REWARD.code(faults.is_not_finite(time_step.reward)),
        Fault.OBSERVATION.code(faults.is_not_finite(frame)),
    )
    return tf.maximum(tf.maximum(codes[0], codes[1]), codes[2])
