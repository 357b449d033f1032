"""The learner of Ape-X: it samples from the Reverb server, and sends back priorities and weights."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import reverb
import tensorflow as tf

from tfq_policies.config import Config
from tfq_policies.core.specs import Nest
from tfq_policies.distributed import link, parts, rows, server
from tfq_policies.environments.lanes import Lanes, Source
from tfq_policies.training import assembly, faults, job, learner
from tfq_policies.training.loops import Loop, direct_call
from tfq_policies.training.metrics import Report
from tfq_policies.training.run_folder import RunFolder

_STEPS_BETWEEN_PUBLICATIONS = 128
# Several small batches share the cost of a request.
_ROWS_AT_A_TIME = 512


class CentralLearner(parts.Collector):
    """Updates on rows from the server. Its own replay stays empty, and as small as can be."""

    def __init__(self, config: Config, observation_spec: Nest, action_spec: Nest, lanes: int) -> None:
        frames = max(config.n_step, config.sequence_length) + 1 + config.frame_stack
        super().__init__(config.replace(replay_capacity=frames * lanes), observation_spec, action_spec, lanes)
        self.config = config

    def _frame_spec(self) -> Nest:
        return self.replay.data_spec._replace(observation=self.preprocessing.output_spec)

    def row_width(self) -> int:
        return rows.width(self._frame_spec(), self._window)

    def learn(self, packed: tf.Tensor, odds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step, and returns new priorities and whether it was finite.

        `odds` say how many times likelier each row was than under uniform sampling. Reverb does not tell the
        table's largest importance weight, and dividing by the batch's would bias them, so they stay as they are.
        """
        window = rows.unpack(packed, self._frame_spec(), self._window)
        weights = odds ** -assembly.scheduled(self.config.priority_beta, self.clock())
        update = self.agent.learn(window, weights, learner.first_state(window))
        priorities = rows.priorities(update.info.extra.td_error, self.config.priority_epsilon)
        return priorities, self._count_update(update.info.loss, update.is_finite)


class Feed:
    """Batches from the server, fetched ahead while the learner works."""

    def __init__(self, connection: link.Link, batch_size: int, row_width: int) -> None:
        self._link, self._batch_size = connection, batch_size
        block = batch_size * max(_ROWS_AT_A_TIME // batch_size, 1)
        samples = reverb.TrajectoryDataset(
            connection.address, server.EXPERIENCE, (tf.uint8,), (tf.TensorShape([1, row_width]),), block, 1
        )
        self._blocks = iter(samples.batch(block, drop_remainder=True))
        self._batches: list[tuple[np.ndarray, ...]] = []
        self._priorities: dict[int, float] = {}
        self._next = link.start(self._fetch, {})

    def _fetch(self, priorities: dict[int, float]) -> list[tuple[np.ndarray, ...]]:
        if priorities:
            self._link.client.mutate_priorities(server.EXPERIENCE, priorities)
        info, (packed,) = next(self._blocks)
        odds = (info.probability.numpy() * info.table_size.numpy()).astype(np.float32)
        columns = (info.key.numpy(), packed.numpy()[:, 0], odds)
        return list(zip(*(np.split(column, len(odds) // self._batch_size) for column in columns), strict=True))

    def is_ready(self) -> bool:
        """Waits a moment for a batch, and says whether there is one."""
        if not self._batches and self._link.is_done(self._next):
            self._batches = self._next.result()
            self._next, self._priorities = link.start(self._fetch, self._priorities), {}
        return bool(self._batches)

    def learn(self, step: Callable[[list[np.ndarray]], list[np.ndarray]]) -> bool:
        """Calls `CentralLearner.learn` on the batch that is ready, and says whether the update was finite."""
        keys, *batch = self._batches.pop(0)
        priorities, is_finite = step(batch)
        self._priorities.update(zip(keys.tolist(), priorities.tolist(), strict=True))
        return bool(is_finite)


class CentralLoop(Loop):
    """Moves the clock a round at a time. The server's rate limiter keeps the actors' steps in pace with it."""

    def __init__(
        self, connection: link.Link, central: CentralLearner, lanes: Lanes, watch: Callable[[], object]
    ) -> None:
        self._link, self._learner, self._watch, config = connection, central, watch, central.config
        self._fit = link.fit(config, parts.describe_task(lanes.observation_spec, lanes.action_spec))
        wanted = server.describe(server.experience_table(config).info)
        link.require_same("the server", server.describe(connection.tables()[server.EXPERIENCE]), wanted)
        if connection.publications():
            link.require_same("the experience in the server", connection.latest().notice.fit, self._fit)
        self._weights = list(central.policy.variables())
        self._steps, self._due = int(central.clock()), 0
        self._publish()
        batch = tf.TensorSpec([config.batch_size, central.row_width()], tf.uint8)
        self._learn = direct_call(central, central.learn, batch, tf.TensorSpec([config.batch_size]))
        self._advance = direct_call(central, central.advance, *parts.ADVANCE_SPECS)
        self._feed = Feed(connection, config.batch_size, central.row_width())

    def finish(self) -> None:
        self._publish(is_finished=True)

    def _publish(self, is_finished: bool = False) -> None:
        self._link.publish(link.Notice(self._fit, self._steps, is_finished), [each.numpy() for each in self._weights])
        self._published_at = self._steps

    def run(self, until: int) -> int:
        """It returns early while the actors are behind, so that the job can answer a signal."""
        self._watch()
        while (self._steps < until or self._due) and self._feed.is_ready():
            if self._due:
                self._due -= 1
                if not self._feed.learn(self._learn):
                    faults.report(faults.Fault.DIVERGED, self._steps)
            else:
                self._next_round()
        return self._steps

    def _next_round(self) -> None:
        episode_totals = np.zeros(3)
        if self._steps >= self._published_at + _STEPS_BETWEEN_PUBLICATIONS:
            self._publish()
            episode_totals = self._link.take_episode_totals()
        reached = min(self._learner.next_round(self._steps), self._learner.config.steps)
        self._due = int(self._advance([np.array(reached - self._steps, np.float64), episode_totals])[0])
        self._steps = reached


def train(
    address: str,
    env: Source,
    config: Config,
    folder: RunFolder | None,
    resume: bool,
    on_report: Callable[[Report], Any] | None,
    watch: Callable[[], object] = lambda: None,
) -> job.Result:
    """Runs the job on the server at `address`, then tells the actors to end. `watch` is called often, and may raise."""
    parts.require_copies(env)
    make_loop = functools.partial(CentralLoop, link.Link(address), watch=watch)
    return job.run(env, config, folder, resume, on_report, CentralLearner, make_loop)
