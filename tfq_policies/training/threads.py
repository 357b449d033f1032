"""Chooses how many threads TensorFlow gives an operation, which can be done only before its first."""

import contextlib
import itertools
import logging
import os
import sys

import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.environments.registry import TENSOR_ENVIRONMENTS
from tfq_policies.environments.sources import Source
from tfq_policies.environments.tensor.base import TensorEnvironment
from tfq_policies.runs.config import Config
from tfq_policies.training import defaults, model
from tfq_policies.xla import compile_cache, one_thread
from tfq_policies.xla.matmul import LARGEST_SMALL

# Up to so many multiplications in a batch's forward pass, handing work to another thread costs more than it saves.
_MOST_FOR_ONE_THREAD = 5_000_000

_log = logging.getLogger(__name__)
_has_chosen_one = False


def suits_one_thread(observation_spec: Nest, config: Config, stays_in_xla: bool = False) -> bool:
    """Says whether the network is small and has no convolutions. It runs no TensorFlow operation."""
    if config.network:
        return False
    config = defaults.for_task(config, observation_spec, 1)
    features = config.frame_stack * sum(leaf.shape.num_elements() for leaf in tf.nest.flatten(observation_spec))
    widths = [features, *config.hidden, 4 * config.lstm_size]
    rows = config.batch_size * (config.sequence_length if config.lstm_size else 1)
    products = [rows * inner * outer for inner, outer in itertools.pairwise(widths)]
    if stays_in_xla and max(products) > LARGEST_SMALL:
        return False  # A loop that never returns to Python keeps the other thread awake.
    return sum(products) <= _MOST_FOR_ONE_THREAD and not model.convolutions(config, observation_spec)


def start_tensorflow(observation_spec: Nest, config: Config, stays_in_xla: bool = False) -> None:
    """Starts it with the threads that suit the run, and with what earlier runs compiled, unless it has started."""
    with compile_cache.starting_tensorflow() if one_thread.can_be_set() else contextlib.nullcontext():
        choose(observation_spec, config, stays_in_xla)


def choose(observation_spec: Nest, config: Config, stays_in_xla: bool = False) -> None:
    """Gives a small network one thread, if TensorFlow has not started and the user has not asked for more.

    That binds the process, so it is not done at a prompt or in a notebook, where other work is likely to follow.
    """
    global _has_chosen_one
    asked = tf.config.threading.get_intra_op_parallelism_threads() or os.environ.get("TF_NUM_INTRAOP_THREADS")
    is_open = one_thread.can_be_set() and asked in (None, "1") and not hasattr(sys, "ps1")
    if is_open and suits_one_thread(observation_spec, config, stays_in_xla):
        one_thread.use_one_thread()
        _has_chosen_one = not asked
    elif _has_chosen_one and not suits_one_thread(observation_spec, config):
        _log.warning(
            "An earlier run in this process chose one thread for its small network, and this one may need more. "
            "Run it in a process of its own, or set TF_NUM_INTRAOP_THREADS to the number of cores."
        )


def start_before_opening(source: Source, config: Config) -> None:
    """Starts it for a tensor environment, since opening one would."""
    if one_thread.can_be_set():
        task = TENSOR_ENVIRONMENTS[source]() if isinstance(source, str) and source in TENSOR_ENVIRONMENTS else source
        if isinstance(task, TensorEnvironment):
            start_tensorflow(task.observation_spec, config, stays_in_xla=True)
