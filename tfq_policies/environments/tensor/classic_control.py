"""CartPole, MountainCar and Acrobot, with the constants, start states and time limits of Gymnasium's."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

from tfq_policies.core import randomness
from tfq_policies.core.specs import Nest
from tfq_policies.environments import spaces
from tfq_policies.environments.tensor.base import TensorEnvironment

GRAVITY = 9.8


def _box_spec(low: Sequence[float], high: Sequence[float]) -> Nest:
    return spaces.observation_spec(Box(np.array(low, np.float32), np.array(high, np.float32)))


def _centred_noise(shape: Sequence[int], seed: tf.Tensor, radius: float) -> tf.Tensor:
    return (2.0 * randomness.uniform(shape, seed) - 1.0) * radius


class CartPole(TensorEnvironment):
    """Balances a pole on a cart (Barto, Sutton and Anderson, 1983), without friction, by Euler steps.

    The state `[B, 4]` is the cart's position and speed, then the pole's angle and spin.
    """

    TRACK_LIMIT, ANGLE_LIMIT = 2.4, math.radians(12)
    TOTAL_MASS, POLE_MASS, HALF_LENGTH, FORCE, SECONDS = 1.1, 0.1, 0.5, 10.0, 0.02
    max_episode_steps = 500

    def __init__(self) -> None:
        high = [2 * self.TRACK_LIMIT, math.inf, 2 * self.ANGLE_LIMIT, math.inf]
        self.observation_spec = _box_spec([-bound for bound in high], high)
        self.action_spec = spaces.action_spec(Discrete(2))

    def reset(self, batch_size: int, seed: tf.Tensor) -> tf.Tensor:
        return _centred_noise([batch_size, 4], seed, 0.05)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        lever = self.POLE_MASS * self.HALF_LENGTH / self.TOTAL_MASS
        push = tf.where(tf.equal(action, 1), self.FORCE, -self.FORCE) / self.TOTAL_MASS + lever * spin * spin * sin
        spin_rate = (GRAVITY * sin - push * cos) / (4 / 3 * self.HALF_LENGTH - lever * cos * cos)
        state += self.SECONDS * tf.stack([speed, push - lever * spin_rate * cos, spin, spin_rate], axis=1)
        fell = (tf.abs(state[:, 0]) > self.TRACK_LIMIT) | (tf.abs(state[:, 2]) > self.ANGLE_LIMIT)
        return state, tf.ones_like(speed), fell


class MountainCar(TensorEnvironment):
    """Rocks a weak car out of a valley (Moore, 1990). The state `[B, 2]` is its position and speed."""

    LEFT, RIGHT, GOAL, TOP_SPEED = -1.2, 0.6, 0.5, 0.07
    max_episode_steps = 200

    def __init__(self) -> None:
        self.observation_spec = _box_spec([self.LEFT, -self.TOP_SPEED], [self.RIGHT, self.TOP_SPEED])
        self.action_spec = spaces.action_spec(Discrete(3))

    def reset(self, batch_size: int, seed: tf.Tensor) -> tf.Tensor:
        return tf.stack([_centred_noise([batch_size], seed, 0.1) - 0.5, tf.zeros([batch_size])], axis=1)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        position, speed = tf.unstack(state, axis=1)
        speed += 0.001 * (tf.cast(action, tf.float32) - 1.0) - 0.0025 * tf.cos(3.0 * position)
        speed = tf.clip_by_value(speed, -self.TOP_SPEED, self.TOP_SPEED)
        position = tf.clip_by_value(position + speed, self.LEFT, self.RIGHT)
        speed = tf.where(position <= self.LEFT, tf.maximum(speed, 0.0), speed)
        return tf.stack([position, speed], axis=1), -tf.ones_like(speed), (position >= self.GOAL) & (speed >= 0.0)


class Acrobot(TensorEnvironment):
    """Swings up two links driven at the elbow (Sutton and Barto, 1998), by one Runge-Kutta step.

    The state `[B, 4]` is the shoulder and elbow angles, then their spins. Each link has unit mass, length
    and moment of inertia, and its centre of mass in the middle.
    """

    TOP_SPINS, SECONDS = (4 * math.pi, 9 * math.pi), 0.2
    max_episode_steps = 500

    def __init__(self) -> None:
        high = [1.0, 1.0, 1.0, 1.0, *self.TOP_SPINS]
        self.observation_spec = _box_spec([-bound for bound in high], high)
        self.action_spec = spaces.action_spec(Discrete(3))

    def reset(self, batch_size: int, seed: tf.Tensor) -> tf.Tensor:
        return _centred_noise([batch_size, 4], seed, 0.1)

    def step(self, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        torque = tf.cast(action, tf.float32) - 1.0
        slopes = [self._rates(state, torque)]
        for fraction in (0.5, 0.5, 1.0):
            slopes.append(self._rates(state + fraction * self.SECONDS * slopes[-1], torque))
        state += self.SECONDS / 6 * (slopes[0] + 2.0 * (slopes[1] + slopes[2]) + slopes[3])
        angles = state[:, :2] - math.tau * tf.round(state[:, :2] / math.tau)
        top_spins = tf.constant(self.TOP_SPINS)
        spins = tf.clip_by_value(state[:, 2:], -top_spins, top_spins)
        is_up = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1.0
        return tf.concat([angles, spins], axis=1), tf.where(is_up, 0.0, -1.0), is_up

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(shoulder), tf.sin(shoulder), tf.cos(elbow), tf.sin(elbow), *spins], axis=1)

    @staticmethod
    def _rates(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        """Solves `inertia @ accelerations = forces` for the two joints."""
        shoulder, elbow, shoulder_spin, elbow_spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(elbow), tf.cos(elbow)
        shoulder_inertia, coupling, elbow_inertia = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
        lower_weight = 0.5 * GRAVITY * tf.sin(shoulder + elbow)
        coriolis = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        shoulder_force = coriolis - 1.5 * GRAVITY * tf.sin(shoulder) - lower_weight
        elbow_force = torque - 0.5 * sin * shoulder_spin * shoulder_spin - lower_weight
        determinant = shoulder_inertia * elbow_inertia - coupling * coupling
        shoulder_rate = (elbow_inertia * shoulder_force - coupling * elbow_force) / determinant
        elbow_rate = (shoulder_inertia * elbow_force - coupling * shoulder_force) / determinant
        return tf.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate], axis=1)
