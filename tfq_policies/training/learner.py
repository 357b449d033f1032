"""Store, learn and act: the one step that every loop runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType, TimeStep, Trajectory

from tfq_policies import exploration
from tfq_policies.action_values.base import ActionValue
from tfq_policies.config import Config
from tfq_policies.core import randomness, specs
from tfq_policies.core.specs import Nest
from tfq_policies.core.table import Table
from tfq_policies.environments.base import IDLE
from tfq_policies.networks.preprocessing import Preprocessing
from tfq_policies.policies.greedy import GreedyPolicy
from tfq_policies.policies.preprocessed import PreprocessedPolicy
from tfq_policies.policies.q_policy import QPolicy
from tfq_policies.replay.prioritized import PrioritizedReplayBuffer
from tfq_policies.training import assembly, faults
from tfq_policies.training.faults import Fault

_ACTING, _SAMPLING = range(2)
_FLOAT = tf.TensorSpec([], tf.float32)


class Lane(NamedTuple):
    """What is remembered of each environment: its latest frame, which still lacks its outcome, and its episode."""

    has_frame: tf.Tensor
    step_type: tf.Tensor
    observation: Nest
    action: Nest
    state_before: Nest
    state_after: Nest
    preprocessing_state: Nest
    episode_return: tf.Tensor
    episode_length: tf.Tensor


class Ledger(NamedTuple):
    """The clocks, then totals since statistics were last taken. They are all float64, to share one variable."""

    steps: tf.Tensor
    ticks: tf.Tensor
    rounds: tf.Tensor
    target_updates: tf.Tensor
    episodes: tf.Tensor
    returns: tf.Tensor
    lengths: tf.Tensor
    updates: tf.Tensor
    losses: tf.Tensor


class Tick(NamedTuple):
    """The actions `[lanes]` to take, whether each is random, the epsilon or temperature, and a `Fault` code."""

    action: Nest
    explored: tf.Tensor
    level: tf.Tensor
    steps: tf.Tensor
    fault: tf.Tensor


def repeat(times: tf.Tensor, body: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Runs `body` so many `times`, or until it returns False. Says whether it never did."""
    return tf.while_loop(
        lambda done, is_sound: (done < times) & is_sound,
        lambda done, _: (done + 1, body()),
        (tf.zeros_like(times), tf.constant(True)),
        parallel_iterations=1,
    )[1]


def first_state(window: Trajectory) -> Nest:
    """Returns the network's state as it was when each of the windows `[B, T]` began."""
    return tf.nest.map_structure(lambda leaf: leaf[:, 0], window.policy_info)


class Learner(tf.Module):
    """An agent with its replay, schedules and clocks. All state is in variables, so a checkpoint of this is whole.

    Attributes:
        policy: The greedy policy on raw observations, which is the one to evaluate and export.
    """

    def __init__(self, config: Config, observation_spec: Nest, action_spec: Nest, lanes: int) -> None:
        super().__init__(name="learner")
        self.config, self.lane_count = config, lanes
        self._ledger = tf.Variable(tf.zeros([len(Ledger._fields)], tf.float64), False, name="ledger")
        with assembly.seeded(config.seed):
            self.preprocessing = assembly.preprocessing(config, observation_spec)
            self.agent = assembly.agent(config, self.preprocessing, action_spec, self.clock)
        policy = PreprocessedPolicy(self.agent.policy, self.preprocessing)
        self._policy = lambda: policy
        state_spec, frame_spec = self.agent.policy.policy_state_spec, self.preprocessing.frame_spec
        self._window = self.agent.train_sequence_length or config.sequence_length + 1
        step = self.policy.time_step_spec
        stored = Trajectory(step.step_type, frame_spec, action_spec, state_spec, step.step_type, _FLOAT, _FLOAT)
        self.replay = assembly.replay(config, stored, lanes, self._window, self.clock)
        memory_spec = self.preprocessing.state_spec
        lane = Lane(
            step.step_type, step.step_type, frame_spec, action_spec, state_spec, state_spec, memory_spec, _FLOAT, _FLOAT
        )
        self._lanes = Table(lane, lanes, "lanes")

    @property
    def policy(self) -> PreprocessedPolicy:
        return self._policy()  # Kept from tracking, so that a checkpoint holds each variable under one name.

    def unmasked_policy(self) -> PreprocessedPolicy:
        """Returns `policy` for observations that come without their mask."""
        inputs, q_function = self.preprocessing, self.agent.q_function
        inputs = Preprocessing(specs.split_mask(inputs.input_spec)[0], inputs.function, inputs.frame_stack)
        steps = self.policy.time_step_spec._replace(observation=inputs.output_spec)
        policy = QPolicy(steps, self.agent.action_spec, q_function.network, head=q_function.head)
        return PreprocessedPolicy(GreedyPolicy(policy), inputs)

    @property
    def ledger(self) -> Ledger:
        return Ledger(*tf.unstack(self._ledger))

    def clock(self) -> tf.Tensor:
        """Returns the number of environment steps so far. An episode's start is not a step."""
        return tf.cast(self.ledger.steps, tf.int64)

    def pending_action(self) -> Nest:
        """Returns the actions that the last tick chose."""
        return self._lanes.read(part=lambda lane: lane.action)

    def next_round(self, steps: int) -> int:
        """Returns the step at which the next updates are due."""
        size = self.config.steps_per_round
        return (max(steps, self.config.learning_starts - 1) // size + 1) * size

    def take_statistics(self) -> dict[str, float | None]:
        """Returns the means since the last call, or None where there is nothing to average."""
        totals = Ledger(*(float(total) for total in self.ledger))
        cleared = totals._replace(episodes=0.0, returns=0.0, lengths=0.0, updates=0.0, losses=0.0)
        self._ledger.assign(list(cleared))
        return {
            "episodes": int(totals.episodes),
            "return": totals.returns / totals.episodes if totals.episodes else None,
            "episode_length": totals.lengths / totals.episodes if totals.episodes else None,
            "loss": totals.losses / totals.updates if totals.updates else None,
        }

    def tick(self, time_step: TimeStep, may_learn: bool = True) -> Tick:
        """Stores the outcome of the last actions, makes the updates that are due, and chooses the next actions.

        A step with an observation or reward that is not finite changes nothing. Without `may_learn`, no
        update is traced, and any that fall due wait for the next tick with it.
        """
        lane = self._lanes.read()
        observation, memory = self.preprocessing(time_step.observation, time_step.step_type, lane.preprocessing_state)
        frame = self.preprocessing.newest_frame(observation)
        fault = tf.maximum(
            Fault.OBSERVATION.code(faults.is_not_finite(frame)),
            Fault.REWARD.code(faults.is_not_finite(time_step.reward)),
        )
        moved = tf.not_equal(time_step.step_type, IDLE) & tf.equal(fault, 0)
        episode = self._store(lane, time_step, moved)
        if may_learn:
            fault = tf.maximum(fault, Fault.DIVERGED.code(~self._learn()))

        is_first = tf.equal(time_step.step_type, StepType.FIRST)
        state = specs.where_rows(is_first, self.agent.policy.get_initial_state(self.lane_count), lane.state_after)
        value, state_after = self.agent.q_function(observation, time_step.step_type, state)
        action, explored, level = self._explore(value)
        is_stuck = moved & ~value.has_legal_action & tf.not_equal(time_step.step_type, StepType.LAST)
        fault = tf.maximum(fault, Fault.NO_LEGAL_ACTION.code(is_stuck))
        after = Lane(
            tf.ones_like(lane.has_frame), time_step.step_type, frame, action, state, state_after, memory, *episode
        )
        after = tf.nest.pack_sequence_as(lane, tf.nest.flatten(after))
        after = specs.where_rows(moved, after, lane)
        self._lanes.write(after)
        return Tick(after.action, explored, level, self.clock(), fault)

    def _count(self, **amounts: tf.Tensor | int) -> None:
        # A sum of one-hot vectors is one XLA kernel, where a stack would be one an entry.
        places = dict(zip(Ledger._fields, np.eye(len(Ledger._fields)), strict=True))
        self._ledger.assign_add(sum(tf.cast(amount, tf.float64) * places[name] for name, amount in amounts.items()))

    def _seed(self, stream: int, count: tf.Tensor) -> tf.Tensor:
        return randomness.fold(tf.stack([tf.constant(self.config.seed, tf.int64), tf.cast(count, tf.int64)]), stream)

    def _store(self, lane: Lane, outcome: TimeStep, moved: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Completes each lane's frame and counts its step. Returns the return and length of its episode so far."""
        frame = Trajectory(
            lane.step_type,
            lane.observation,
            lane.action,
            lane.state_before,
            outcome.step_type,
            outcome.reward,
            outcome.discount,
        )
        self.replay.add(frame, moved & (lane.has_frame > 0))
        stepped = moved & tf.not_equal(outcome.step_type, StepType.FIRST)
        ended = moved & tf.equal(outcome.step_type, StepType.LAST)
        episode_return = tf.where(stepped, lane.episode_return + outcome.reward, 0.0)
        episode_length = tf.where(stepped, lane.episode_length + 1, 0.0)
        self._count(
            steps=tf.reduce_sum(tf.cast(stepped, tf.float32)),
            ticks=tf.reduce_any(moved),
            episodes=tf.reduce_sum(tf.cast(ended, tf.float32)),
            returns=tf.reduce_sum(tf.where(ended, episode_return, 0.0)),
            lengths=tf.reduce_sum(tf.where(ended, episode_length, 0.0)),
        )
        return episode_return, episode_length

    def _explore(self, value: ActionValue) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        config, steps = self.config, self.clock()
        seed, is_warming = self._seed(_ACTING, self.ledger.ticks), steps < config.learning_starts
        if config.exploration == "epsilon":
            epsilon = tf.where(is_warming, 1.0, assembly.scheduled(config.epsilon, steps))
            return (*exploration.choose(value, epsilon, seed), epsilon)
        temperature = assembly.scheduled(config.temperature, steps)
        warm = exploration.sample(value, exploration.boltzmann(value, temperature), randomness.fold(seed, 0))
        action = specs.where_rows(is_warming, exploration.choose(value, 1.0, seed)[0], warm)
        pairs = zip(tf.nest.flatten(action), tf.nest.flatten(value.greedy_actions), strict=True)
        differs = [tf.reshape(tf.not_equal(*pair), [self.lane_count, -1]) for pair in pairs]
        return action, is_warming | tf.reduce_any(tf.concat(differs, axis=1), axis=1), temperature

    def _learn(self) -> tf.Tensor:
        """Brings the target network and the updates up to the clock. Says whether every update was finite."""
        due = self._catch_up()
        return repeat(due * tf.cast(self.replay.can_sample(self._window), tf.int64), self._update)

    def _catch_up(self) -> tf.Tensor:
        """Brings the target network up to the clock, and returns the number of updates that have fallen due."""
        config, ledger, steps = self.config, self.ledger, self.clock()
        # Nothing reads the target network or changes the online one between rounds, so this is never late.
        target_updates = steps // config.target_update_steps - tf.cast(ledger.target_updates, tf.int64)

        def update_target() -> tf.Tensor:
            self.agent.update_target(target_updates)
            return tf.constant(True)

        repeat(tf.minimum(target_updates, 1), update_target)
        rounds = steps // config.steps_per_round - max(config.learning_starts - 1, 0) // config.steps_per_round
        rounds = tf.maximum(rounds - tf.cast(ledger.rounds, tf.int64), 0)
        self._count(rounds=rounds, target_updates=target_updates)
        return rounds * config.updates_per_round

    def _update(self) -> tf.Tensor:
        window, info = self._sample(self.config.batch_size)
        update = self.agent.learn(window, getattr(info, "weights", None), first_state(window))
        if isinstance(self.replay, PrioritizedReplayBuffer):
            self.replay.update_priorities(info.ids, update.info.extra.td_error)
        return self._count_update(update.info.loss, update.is_finite)

    def _sample(self, rows: int) -> tuple[Trajectory, Nest]:
        return self.replay.sample(rows, self._window, self._seed(_SAMPLING, self.agent.update_count))

    def _count_update(self, loss: tf.Tensor, is_finite: tf.Tensor) -> tf.Tensor:
        self._count(updates=is_finite, losses=tf.where(is_finite, loss, 0))
        return is_finite
