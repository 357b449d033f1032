"""A connection to the Reverb server that fails where Reverb's own client would wait for ever."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, NamedTuple

import msgspec
import numpy as np
import reverb

from tfq_policies.config import Config
from tfq_policies.distributed import server
from tfq_policies.errors import ClusterError, ConfigError
from tfq_policies.training import resuming

SECONDS_TO_CONNECT, SECONDS_TO_ANSWER = 60, 15
_POLL_SECONDS = 0.5


class Notice(msgspec.Struct):
    """What comes with the weights: what they are for, the learner's clock, and whether its run is over."""

    fit: dict[str, str]
    steps: int
    is_finished: bool


class Publication(NamedTuple):
    notice: Notice
    weights: list[np.ndarray]


def fit(config: Config, task: dict[str, str]) -> dict[str, str]:
    """Returns what an actor must have in common with the learner."""
    own = ("seed", "num_envs")
    return {key: value for key, value in resuming.fixed_settings(config).items() if key not in own} | task


def require_same(what: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    changes = [
        f"{key} is {theirs.get(key)} there and {own} here" for key, own in ours.items() if theirs.get(key) != own
    ]
    if changes:
        raise ConfigError(f"This process does not fit {what}: {'; '.join(changes)}.")


def start(function: Callable[..., Any], *arguments: Any) -> futures.Future:
    """Calls `function` on a thread that, unlike an executor's, cannot keep the process from ending."""
    future: futures.Future = futures.Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class Link:
    """Waits for the server at `address` to come up. Whatever else may block runs through `start` and `wait`."""

    def __init__(self, address: str) -> None:
        self.address, self.client = address, reverb.Client(address)
        answer = start(self.client.server_info, SECONDS_TO_CONNECT)  # On a thread, so that Ctrl-C is answered.
        if answer.exception():
            raise ClusterError(
                f"No Reverb server answered at {address} in {SECONDS_TO_CONNECT} s. Start one with tfq-policies serve."
            ) from answer.exception()
        self._names = set(answer.result())
        if not self._names >= {server.EXPERIENCE, server.WEIGHTS, server.EPISODES}:
            raise ClusterError(f"The Reverb server at {address} was not started by tfq-policies serve.")

    def _lost(self, how: str) -> ClusterError:
        return ClusterError(f"Lost the Reverb server at {self.address}: {how}.")

    def tables(self) -> dict[str, Any]:
        """Returns the `TableInfo` of each table, which shows that the server is alive."""
        try:
            tables = self.client.server_info(SECONDS_TO_ANSWER)
        except reverb.errors.DeadlineExceededError:
            raise self._lost(f"it has not answered for {SECONDS_TO_ANSWER} s") from None
        except RuntimeError as error:
            raise self._lost(str(error).rstrip(".")) from error
        if set(tables) != self._names:
            raise self._lost("another has taken its place")
        return tables

    def is_done(self, future: futures.Future) -> bool:
        """Waits a moment for `future`. If that is not enough, it makes sure that the server is still there."""
        if not futures.wait([future], _POLL_SECONDS).done:
            self.tables()
            return False
        if error := future.exception():
            self.tables()
            raise ClusterError(f"The Reverb server at {self.address} failed a request: {error}") from error
        return True

    def wait(self, future: futures.Future) -> Any:
        """Returns the result of `future`, for as long as the server lives."""
        while not self.is_done(future):
            pass
        return future.result()

    def _read(self, table: str, count: int) -> list[list[np.ndarray]]:
        def read() -> list[list[np.ndarray]]:
            return [
                [column[0] for column in item.data] for item in self.client.sample(table, count, emit_timesteps=False)
            ]

        return self.wait(start(read)) if count else []

    def publish(self, notice: Notice, weights: list[np.ndarray]) -> None:
        item = [np.frombuffer(msgspec.json.encode(notice), np.uint8), *weights]
        self.wait(start(self.client.insert, item, {server.WEIGHTS: 1.0}))

    def publications(self) -> int:
        """Returns how many times weights have been published."""
        return self.tables()[server.WEIGHTS].rate_limiter_info.insert_stats.completed

    def latest(self) -> Publication:
        """Returns the newest weights. It waits for the first."""
        notice, *weights = self._read(server.WEIGHTS, 1)[0]
        return Publication(msgspec.json.decode(notice.tobytes(), type=Notice), weights)

    def send(self, rows: np.ndarray, priorities: np.ndarray, episode_totals: np.ndarray) -> futures.Future:
        """Starts to insert an actor's experience, which takes as long as the learner is behind."""

        def write() -> None:
            if episode_totals.any():
                self.client.insert([episode_totals], {server.EPISODES: 1.0})
            with self.client.writer(1, max_in_flight_items=max(len(rows), 1)) as writer:
                for row, priority in zip(rows, priorities.tolist(), strict=True):
                    writer.append(row)
                    writer.create_item(server.EXPERIENCE, 1, priority)

        return start(write)

    def take_episode_totals(self) -> np.ndarray:
        """Returns the sum of the totals that actors have sent since the last call."""
        items = self._read(server.EPISODES, self.tables()[server.EPISODES].current_size)
        return sum((item[0] for item in items), np.zeros(3))
