"""The workers of a `MultiWorkerMirroredStrategy`, and what they can compute together."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tfq_policies.distributed import tf_config
from tfq_policies.errors import ClusterError, ConfigError
from tfq_policies.xla.direct_call import DirectCall


class Cluster:
    """`size` workers, of which this is number `rank`. All of them must make the same calls in the same order.

    Attributes:
        sum: Returns the sum of every worker's float vector.
        strategy: The one that `sum` runs on.
    """

    def __init__(
        self,
        size: int,
        rank: int,
        all_reduce: Callable[[np.ndarray], np.ndarray],
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        self.size, self.rank, self.sum, self.strategy = size, rank, all_reduce, strategy

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Returns every worker's vector, `[size, len(values)]`, as float64."""
        rows = np.zeros((self.size, len(values)))
        rows[self.rank] = values
        return self.sum(rows.ravel()).reshape(rows.shape)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        """Returns the chief's vector, whatever its length, as float64."""
        length = int(self.gather(np.array([len(values)]))[0, 0])
        return self.sum(np.zeros(length) if self.rank else values.astype(np.float64))

    def agrees_on(self, digest: bytes) -> bool:
        rows = self.gather(np.frombuffer(digest, np.uint8))
        return bool((rows == rows[0]).all())


@contextlib.contextmanager
def _killable() -> Iterator[None]:
    """Lets Ctrl-C end a wait in C++, and takes SIGTERM back from TensorFlow, which would swallow it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {number: signal.getsignal(number) or signal.SIG_DFL for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@functools.cache
def join() -> Cluster:
    """Waits until every worker in `TF_CONFIG` has started. A process joins once."""
    membership = tf_config.membership()
    if membership is None:
        raise ConfigError("TF_CONFIG lists no other worker.")
    try:
        with _killable():
            strategy = tf.distribute.MultiWorkerMirroredStrategy(
                tf.distribute.cluster_resolver.TFConfigClusterResolver()
            )
    except RuntimeError as error:
        raise ClusterError(f"Join the cluster before TensorFlow's first operation: {error}") from error
    except tf.errors.OpError as error:
        raise ClusterError(f"Cannot join the cluster in TF_CONFIG: {_cause(error)}") from error
    if strategy.num_replicas_in_sync != len(membership.addresses):
        raise ConfigError("A worker trains on one device. Give each a single GPU, with CUDA_VISIBLE_DEVICES.")

    def reduce(values: tf.Tensor) -> tf.Tensor:
        # The identity gives the argument a device.
        return strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values)))

    @functools.cache
    def traced(length: int, dtype: np.dtype) -> DirectCall:
        return DirectCall(reduce, [tf.TensorSpec([length], dtype)], jit_compile=False)

    def all_reduce(values: np.ndarray) -> np.ndarray:
        try:
            return traced(len(values), values.dtype)([values])[0]
        except tf.errors.OpError as error:
            raise ClusterError(f"Lost a worker. Start all of them again to resume. ({_cause(error)})") from error

    return Cluster(len(membership.addresses), membership.rank, all_reduce, strategy)


def has_joined() -> bool:
    return join.cache_info().currsize > 0


def _cause(error: tf.errors.OpError) -> str:
    return error.message.strip().rpartition("}} ")[2].partition("\n")[0][:300]
