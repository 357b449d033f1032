"""Chooses how many threads TensorFlow gives an operation. That binds the whole process, so only a command does it."""

import contextlib
import itertools
import os
from collections.abc import Callable

import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.environments.registry import TENSOR_ENVIRONMENTS
from tfq_policies.environments.sources import open_batch
from tfq_policies.errors import ConfigError
from tfq_policies.runs.config import Config
from tfq_policies.training import defaults, model, tasks
from tfq_policies.xla.matmul import LARGEST_SMALL
from tfq_policies.xla.one_thread import use_one_thread

# Up to so many multiplications in a batch's forward pass, handing work to another thread costs more than it saves.
_MOST_FOR_ONE_THREAD = 5_000_000


def suits_one_thread(env: str, config: Config) -> bool:
    """Says whether the network is small and has no convolutions. It runs no TensorFlow operation."""
    if config.network:
        return False
    if env in TENSOR_ENVIRONMENTS:
        observation_spec = TENSOR_ENVIRONMENTS[env]().observation_spec
    else:
        with contextlib.closing(open_batch(tasks.training_source(env, config))) as env_batch:
            observation_spec = env_batch.observation_spec
    return _is_small(observation_spec, config, env in TENSOR_ENVIRONMENTS)


def _is_small(observation_spec: Nest, config: Config, stays_in_xla: bool = False) -> bool:
    config = defaults.for_task(config, observation_spec, None, 1)
    features = config.frame_stack * sum(leaf.shape.num_elements() for leaf in tf.nest.flatten(observation_spec))
    widths = [features, *config.hidden, 4 * config.lstm_size]
    rows = config.batch_size * (config.sequence_length if config.lstm_size else 1)
    products = [rows * inner * outer for inner, outer in itertools.pairwise(widths)]
    if stays_in_xla and max(products) > LARGEST_SMALL:
        return False  # A loop that never returns to Python keeps the other thread awake.
    return sum(products) <= _MOST_FOR_ONE_THREAD and not model.convolutions(config, observation_spec)


def setup_for(env: str, config: Config) -> Callable[[], None] | None:
    """Returns what to call before TensorFlow's first operation, unless the user has asked for more threads."""
    return _try_one_thread if _is_left_to_us() and suits_one_thread(env, config) else None


def setup_for_spec(observation_spec: Nest, config: Config) -> Callable[[], None] | None:
    """Is `setup_for`, for a run that has no environment."""
    return _try_one_thread if _is_left_to_us() and not config.network and _is_small(observation_spec, config) else None


def _is_left_to_us() -> bool:
    return os.environ.get("TF_NUM_INTRAOP_THREADS", "1") == "1"


def _try_one_thread() -> None:
    with contextlib.suppress(ConfigError):  # The environment's own code has already used TensorFlow.
        use_one_thread()
