"""A learner, actors and a real Reverb server in one process. test_apart.py runs this where there is only loopback."""

import contextlib
import json
import queue
import tempfile
import threading
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.modes import TestCase
from tfq_policies import Config, distributed
from tfq_policies.distributed import acting, addresses, link, server
from tfq_policies.distributed.central_learner import Feed
from tfq_policies.errors import ClusterError, ConfigError

CONFIG = Config(
    **{"steps": 1_500, "hidden": (16,), "n_step": 2, "batch_size": 16, "steps_per_round": 4, "learning_rate": 0.02},
    **{"learning_starts": 100, "eval_steps": 1_500, "report_steps": 500, "frame_stack": 2, "xla": False},
)


class Guess(gymnasium.Env):
    """Pays for each part of a nested action that names the observation. The third choice is never legal."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Dict(first=spaces.Discrete(3, start=5), second=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.integers(2)
        return self.number, {"action_mask": {"first": np.array([1, 1, 0], bool), "second": np.ones(2, bool)}}

    def step(self, action):
        assert action["first"] != 7
        reward = float(action["first"] - 5 == self.number) + float(action["second"] != self.number)
        observation, info = self.reset()
        return observation, reward, True, False, info


@contextlib.contextmanager
def serving(config=CONFIG, port=0):
    ports, done = queue.Queue(), threading.Event()
    served = link.start(server.serve, config, port, False, lambda port: (ports.put(port), done.wait()))
    try:
        yield f"{addresses.LOOPBACK}:{ports.get(timeout=30)}"
    finally:
        done.set()
        served.result(30)


class ReverbTest(TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.multiple(link, SECONDS_TO_CONNECT=2, SECONDS_TO_ANSWER=2))

    def test_learns_a_masked_nested_action_at_the_configured_pace(self):
        out = Path(self.enter_context(tempfile.TemporaryDirectory()))
        with serving() as address:
            actor = link.start(acting.act, address, Guess, CONFIG)
            with self.assertRaises(ZeroDivisionError):  # A learner dies, and the next goes on with the same actor.
                distributed.train(Guess, CONFIG, out, server=address, on_report=lambda _: 1 / 0)
            result = distributed.train(Guess, CONFIG, out, server=address, resume=True)
            # The slack, each learner's two blocks in hand and one on the way, and the actor's last chunks.
            self.assertBetween(actor.result(60), CONFIG.steps - 256, CONFIG.steps + 256 + 6 * 128 + 2 * 64)
            with self.assertRaisesRegex(ConfigError, "the learner: n_step is 2 there and 3 here"):
                acting.act(address, Guess, CONFIG.replace(n_step=3))
            with self.assertRaisesRegex(ConfigError, "the server: replay_capacity is 100000 there and 500 here"):
                distributed.train(Guess, CONFIG, server=address, replay_capacity=500)
            with self.assertRaisesRegex(ConfigError, "the experience in the server: .*the observation"):
                distributed.train("CartPole-v1", CONFIG, server=address)
        self.assertEqual(result.best_return, 2.0)
        last = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])
        self.assertEqual(last["updates"], (1_500 - 100) // 4 + 1)
        self.assertBetween(last["return"], 1.3, 1.9)  # With an epsilon of 0.4, the best is 1.6.

    def test_sampled_rows_get_the_learners_priorities(self):
        config = CONFIG.replace(batch_size=512, steps_per_round=1, learning_starts=2, priority_alpha=1.0)
        batches = []

        def step(batch):
            batches.append(batch)
            return np.where(batch[0][:, 0] == 0, 9.0, 1.0), True

        with serving(config) as address:
            connection = link.Link(address)
            connection.wait(connection.send(np.array([[0], [1]], np.uint8), np.array([1.0, 3.0]), np.ones(3)))
            feed = Feed(connection, 512, 1)
            while len(batches) < 8:
                if feed.is_ready():
                    feed.learn(step)
            self.assertAllEqual([connection.take_episode_totals() for _ in range(2)], [[1, 1, 1], [0, 0, 0]])
        for (packed, odds), expected in ((batches[0], [0.5, 1.5]), (batches[-1], [1.8, 0.2])):
            self.assertAllClose(odds, np.take(expected, packed[:, 0]))

    def test_a_missing_lost_or_replaced_server_is_an_error(self):
        with serving() as address:
            connection = link.Link(address)
            waiting = link.start(connection.latest)
        self.assertRaisesRegex(ClusterError, "Lost the Reverb server", waiting.result, 30)
        self.assertRaisesRegex(ClusterError, "No Reverb server answered", link.Link, address)
        with serving(port=addresses.split(address)[1]), mock.patch.object(link, "SECONDS_TO_ANSWER", 30):
            self.assertRaisesRegex(ClusterError, "another has taken its place", connection.tables)
