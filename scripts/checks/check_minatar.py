"""Plays `xla/MinAtar-Breakout` beside MinAtar's own game, and compares every step. Needs the `benchmark` extra.

MinAtar is seen only through Gymnasium's interface. Its random numbers are not ours, so the steps are compared
with sticky actions off, and then the rate at which actions stick is compared.
"""

import collections

import numpy as np
import tensorflow as tf
from minatar.gym import BaseEnv

from tfq_policies.environments import spaces
from tfq_policies.environments.tensor.minatar import BALL, BRICK, LEFT, PADDLE, RIGHT, SIDE, STAY, TRAIL, Breakout

EPISODES, MOST_STEPS, STICKY_TRIALS = 128, 1500, 5000
SEED = tf.constant([0, 0], tf.int64)


def real_game(**options) -> BaseEnv:
    return BaseEnv("breakout", use_minimal_action_set=True, **options)


def column(observation: np.ndarray, channel: int) -> int:
    return int(observation[..., channel].argmax()) % SIDE


def choose(observation: np.ndarray, error_rate: float, random: np.random.Generator) -> int:
    """Puts the paddle under the ball or ahead of it, so that episodes last and meet every rule."""
    if random.random() < error_rate:
        return int(random.integers(3))
    ball = column(observation, BALL)
    goal = ball + (ball - column(observation, TRAIL)) * random.integers(2)
    return [STAY, RIGHT, LEFT][np.sign(goal - column(observation, PADDLE))]


def play(number: int) -> tuple[np.ndarray, list[tuple]]:
    """Returns a real episode's first observation, and each action with its observation, reward and termination."""
    env, random = real_game(sticky_action_prob=0.0), np.random.default_rng(number)
    first = observation = env.reset(seed=number)[0]
    steps, terminated = [], False
    while not terminated and len(steps) < MOST_STEPS:
        action = choose(observation, (0.0, 0.0, 0.1, 1.0)[number % 4], random)
        observation, reward, terminated, _, _ = env.step(action)
        steps.append((action, observation, reward, terminated))
    return first, steps


def compare_steps() -> None:
    task, counts = Breakout(sticky_action_probability=0.0), collections.Counter()
    firsts, episodes = zip(*map(play, range(EPISODES)), strict=True)
    starts = task.reset(64, SEED)
    seen = [observation.tobytes() for observation in task.observe(starts).numpy()]
    assert set(seen) == {first.tobytes() for first in firsts}, "The start states differ."
    state = tf.nest.map_structure(lambda leaf: tf.gather(leaf, [seen.index(one.tobytes()) for one in firsts]), starts)

    @tf.function(jit_compile=True)
    def step(state, action):
        state, reward, terminated = task.step(state, action, SEED)
        return state, (task.observe(state), reward, terminated)

    for time in range(max(map(len, episodes))):
        state, ours = step(state, tf.constant([steps[time][0] if time < len(steps) else STAY for steps in episodes]))
        for steps, *outcome in zip(episodes, *map(np.array, ours), strict=True):
            if time < len(steps):
                assert all(map(np.array_equal, outcome, steps[time][1:], strict=True)), f"Step {time} differs."
                refilled = time and outcome[0][..., BRICK].sum() > steps[time - 1][1][..., BRICK].sum()
                counts.update(steps=1, bricks=int(outcome[1]), ends=int(outcome[2]), refills=int(refilled))
    print("All equal:", ", ".join(f"{count:,} {name}" for name, count in counts.items()))


def compare_sticking() -> None:
    """Compares where the paddle is after left, right, right, which shows how often and which action sticks."""
    actions, env, theirs = [LEFT, RIGHT, RIGHT], real_game(), []
    for number in range(STICKY_TRIALS):
        env.reset(seed=None if number else 0)
        theirs.append(column([env.step(action)[0] for action in actions][-1], PADDLE))
        # MinAtar's last action outlives its episode.
        env.step(STAY)
        env.step(STAY)
    ours = Breakout().as_tf_environment(STICKY_TRIALS, seed=0)
    ours.reset()
    last = [ours.step(tf.fill([STICKY_TRIALS], action)) for action in actions][-1].observation.numpy()
    shares = [
        np.bincount(columns, minlength=SIDE) / STICKY_TRIALS
        for columns in (theirs, [column(one, PADDLE) for one in last])
    ]
    print(f"Columns of the paddle in MinAtar: {shares[0].tolist()}\nHere: {shares[1].tolist()}")
    np.testing.assert_allclose(*shares, atol=0.025)


def main() -> None:
    task, env = Breakout(), real_game()
    assert repr(task.observation_spec) == repr(spaces.observation_spec(env.observation_space))
    assert repr(task.action_spec) == repr(spaces.action_spec(env.action_space))
    compare_steps()
    compare_sticking()


if __name__ == "__main__":
    main()
