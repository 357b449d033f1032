"""Small environments whose every step is known in advance."""

import gymnasium
import numpy as np
from gymnasium import spaces
from tf_agents.environments import PyEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step


def mask_at(count):
    return np.array([1, count % 2, count % 3 == 0], np.int8)


class Counter(gymnasium.Env):
    """Observes `[episode, step]` and pays the action. Even episodes terminate, and odd ones are truncated."""

    def __init__(self, length=2, mask_in=None, reuses_buffer=True):
        self.length, self.mask_in, self.reuses_buffer = length, mask_in, reuses_buffer
        self.episode, self.count, self.seeds, self.closed = 0, 0, [], False
        self.action_space = spaces.Discrete(3, start=-1)
        self.observation_space = spaces.Box(0, np.inf, (2,))
        if mask_in == "observation":
            self.observation_space = spaces.Dict(observation=self.observation_space, action_mask=spaces.MultiBinary(3))
        if mask_in == "method":
            self.action_masks = self._action_masks
        # Real environments often hand out one buffer again and again.
        self._buffer = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.episode, self.count = self.episode + 1 if seed is None else 0, 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action) and self.count < self.length
        self.count += 1
        observation, info = self._observe()
        is_over, is_odd = self.count == self.length, self.episode % 2 == 1
        return observation, action, is_over and not is_odd, is_over and is_odd, info

    def _action_masks(self):
        assert self.count < self.length or self.episode % 2, "A terminal state has no actions."
        return mask_at(self.count)

    def _observe(self):
        self._buffer = self._buffer if self.reuses_buffer else self._buffer.copy()
        self._buffer[:] = self.episode, self.count
        if self.mask_in == "observation":
            return {"observation": self._buffer.copy(), "action_mask": mask_at(self.count)}, {}
        return self._buffer, {"action_mask": mask_at(self.count)} if self.mask_in == "info" else {}

    def close(self):
        self.closed = True


class Fixed(gymnasium.Env):
    """Gives the same observation, reward and info for ever, and keeps its last action."""

    def __init__(self, observation_space=None, observation=0, action_space=None, reward=0.0, **info):
        self.observation_space = spaces.Discrete(2) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.observation, self.reward, self.info = observation, reward, info
        self.truncated = False

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        self.action = action
        return self.observation, self.reward, False, self.truncated, self.info


class PyCounter(PyEnvironment):
    """A masked `Counter` in TF-Agents' interface, which takes no seed."""

    def __init__(self, length=2, restarts=True):
        super().__init__(handle_auto_reset=restarts)
        self.length, self.episode, self.count = length, -1, 0

    def observation_spec(self):
        return {"position": ArraySpec([2], np.float64), "action_mask": ArraySpec([3], np.int8)}

    def action_spec(self):
        return BoundedArraySpec([], np.int32, -1, 1)

    def _reset(self):
        self.episode, self.count = self.episode + 1, 0
        return time_step.restart(self._observe())

    def _step(self, action):
        self.count += 1
        end = time_step.truncation if self.episode % 2 else time_step.termination
        return (time_step.transition if self.count < self.length else end)(self._observe(), float(action))

    def _observe(self):
        return {"position": np.array([self.episode, self.count], np.float64), "action_mask": mask_at(self.count)}


def expected_steps(length, actions, masked):
    """Returns the flattened time steps of a counter, from its reset on, as lists."""
    steps = []
    for number, action in enumerate([0, *actions]):
        episode, count = divmod(number, length + 1)
        step_type = 0 if count == 0 else 2 if count == length else 1
        discount = float(count < length or episode % 2)
        is_unasked = masked == "method" and not discount
        mask = [(mask_at(count).astype(bool) | is_unasked).tolist()] if masked else []
        steps.append([step_type, action if count else 0, discount, *mask, [episode, count]])
    return steps


def check_counters(test, env_batch, lengths, masked, calls=24):
    """Steps environments of counters at random, and checks that each, less its idle steps, is its own true story."""
    actions = np.random.default_rng(0).integers(-1, 2, (calls, len(lengths)))
    steps = [env_batch.reset(), *(env_batch.step([row]) for row in actions)]
    dtypes = [np.int32, np.float32, np.float32, *[np.bool_] * bool(masked), np.float32]
    for step in steps:
        test.assertEqual([leaf.dtype for leaf in step], dtypes)
    for env_index, length in enumerate(lengths):
        rows = [[leaf[env_index].tolist() for leaf in step] for step in steps]
        moves = [number for number, row in enumerate(rows) if row[0] != -1]
        for number in set(range(len(rows))) - set(moves):
            test.assertEqual(rows[number][3:], rows[number - 1][3:])
        taken = [actions[number - 1, env_index] for number in moves[1:]]
        test.assertGreater(len(taken), 2 * (length + 1))
        test.assertEqual([rows[number] for number in moves], expected_steps(length, taken, masked))
