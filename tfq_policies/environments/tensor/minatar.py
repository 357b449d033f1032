"""Breakout on a grid of 10 by 10, by the rules of MinAtar's (Young and Tian, 2019)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from tfq_policies.core import randomness
from tfq_policies.environments import spaces
from tfq_policies.environments.tensor.base import TensorEnvironment
from tfq_policies.errors import ConfigError
from tfq_policies.xla.compilation import barrier

STAY, LEFT, RIGHT = range(3)
PADDLE, BALL, TRAIL, BRICK = range(4)
SIDE = 10
_LAST = SIDE - 1
_SHAPE = (SIDE, SIDE, 4)
_BRICK_ROWS = 3
ALL_BRICKS = (1 << _BRICK_ROWS * SIDE) - 1


class State(NamedTuple):
    """Each field is `[B]`. Columns `x` count from the left, and rows `y` from the top."""

    paddle_x: tf.Tensor
    x: tf.Tensor
    y: tf.Tensor
    dx: tf.Tensor
    dy: tf.Tensor
    trail: tf.Tensor
    """The cell `SIDE * y + x` that the ball has just left."""
    bricks: tf.Tensor
    """A bit for each cell of rows 1 to 3, which keeps the whole step to arithmetic on scalars."""
    met_brick: tf.Tensor
    """Whether the ball met a brick on the last step. If so, it passes through the next one."""
    last_action: tf.Tensor


class Breakout(TensorEnvironment):
    """A ball moves diagonally, earns 1 for each brick that it breaks, and must not pass the paddle.

    It has the spaces of `MinAtar/Breakout-v1`, and like it no time limit. With `sticky_action_probability`, the
    last action is repeated in place of the given one. An episode starts as if that had been `STAY`.
    """

    def __init__(self, sticky_action_probability: float = 0.1) -> None:
        if not 0 <= sticky_action_probability <= 1:
            raise ConfigError(f"sticky_action_probability must be from 0 to 1, but is {sticky_action_probability}.")
        self.sticky_action_probability = sticky_action_probability
        self.observation_spec = spaces.observation_spec(Box(0, 1, _SHAPE, np.bool_))
        self.action_spec = spaces.action_spec(Discrete(3))

    def reset(self, batch_size: int, seed: tf.Tensor) -> State:
        side = randomness.integers([batch_size], seed, 2)
        ones = tf.ones_like(side)
        x, y = _LAST * side, _BRICK_ROWS * ones
        return State(4 * ones, x, y, 1 - 2 * side, ones, SIDE * y + x, ALL_BRICKS * ones, ones < 0, STAY * ones)

    def step(self, state: State, action: tf.Tensor, seed: tf.Tensor) -> tuple[State, tf.Tensor, tf.Tensor]:
        sticks = randomness.uniform(tf.shape(action), seed) < self.sticky_action_probability
        action = tf.where(sticks, state.last_action, tf.cast(action, tf.int32))
        paddle_x = _on_grid(state.paddle_x + tf.where(action == LEFT, -1, tf.sign(action)))

        x, y = _on_grid(state.x + state.dx), _on_grid(state.y + state.dy)
        meets_wall, meets_ceiling, meets_floor = x == state.x, y == state.y, y == _LAST
        brick = tf.bitwise.bitwise_and(state.bricks, _brick_bit(x, y))
        meets_brick = brick != 0
        breaks = meets_brick & ~state.met_brick
        # A paddle under the ball reflects it. One that is only where the ball is going sends it back.
        on_top = meets_floor & (paddle_x == state.x)
        on_corner = meets_floor & (paddle_x == x) & ~on_top
        bounces = breaks | on_top | on_corner

        bricks = tf.where(breaks, state.bricks - brick, state.bricks)
        state = State(
            paddle_x=paddle_x,
            x=x,
            y=tf.where(bounces, state.y, y),
            dx=tf.where(meets_wall | on_corner, -state.dx, state.dx),
            dy=tf.where(meets_ceiling | bounces, -state.dy, state.dy),
            trail=SIDE * state.y + state.x,
            bricks=tf.where(meets_floor & (bricks == 0), ALL_BRICKS, bricks),
            met_brick=meets_brick,
            last_action=action,
        )
        return state, tf.cast(breaks, tf.float32), meets_floor & ~bounces

    def observe(self, state: State) -> tf.Tensor:
        # One long row for each environment vectorises. Without the barrier, XLA loops over the four channels.
        y, x, channel = np.indices(_SHAPE, np.int32).reshape(3, -1)
        is_lit = tf.bitwise.bitwise_and(state.bricks[:, None], _brick_bit(x, y) * (channel == BRICK)) != 0
        cells = {PADDLE: SIDE * _LAST + state.paddle_x, BALL: SIDE * state.y + state.x, TRAIL: state.trail}
        for own_channel, cell in cells.items():
            is_lit |= cell[:, None] == np.where(channel == own_channel, SIDE * y + x, -1)
        return tf.reshape(barrier(is_lit), [-1, *_SHAPE])


def _on_grid(coordinate: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(coordinate, 0, _LAST)


def _brick_bit(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Returns a cell's bit in `State.bricks`, or 0 outside the rows of bricks."""
    return tf.where((y >= 1) & (y <= _BRICK_ROWS), tf.bitwise.left_shift(1, SIDE * (y - 1) + x), 0)
