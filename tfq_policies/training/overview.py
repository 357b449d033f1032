"""Says in three lines what a run has understood of its task."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tree

from tfq_policies.core import specs
from tfq_policies.core.specs import Kind, Nest
from tfq_policies.environments.base import EnvBatch
from tfq_policies.networks import features
from tfq_policies.networks.layouts import is_on_combinations
from tfq_policies.runs.config import Config
from tfq_policies.training import model
from tfq_policies.training.learner import Learner

_MOST_LISTED = 6


def overview(env_batch: EnvBatch, learner: Learner) -> str:
    """Returns a line each on the inputs, on the actions and their mask, and on the network."""
    config, frame_spec = learner.config, learner.policy.preprocessing.frame_spec
    inputs = _listed(specs.split_mask(frame_spec)[0], _input)
    inputs += ", from the preprocessor" if config.preprocessor else ""
    inputs += f"; {config.frame_stack} frames stacked" if config.frame_stack > 1 else ""
    inputs += f". Left out, as text: {', '.join(env_batch.left_out)}" if env_batch.left_out else ""
    return (
        f"Inputs: {inputs}.\n"
        f"Actions: {_listed(env_batch.action_spec, _action)}. {_mask(env_batch)}.\n"
        f"Network: {_network(config, frame_spec)}."
    )


def _listed(nest: Nest, describe: Callable[[tf.TensorSpec], str]) -> str:
    parts = [
        f"{'/'.join(map(str, path))}: {describe(leaf)}" if path else describe(leaf)
        for path, leaf in tree.flatten_with_path(nest)
    ]
    return "; ".join(parts[:_MOST_LISTED]) + (f"; and {len(parts) - _MOST_LISTED} more" if parts[_MOST_LISTED:] else "")


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _values(spec: tf.TensorSpec) -> str:
    counts = specs.value_counts(spec)
    return ("up to " if counts.min() < counts.max() else "") + _count(counts.max(), "value")


def _input(spec: tf.TensorSpec) -> str:
    size, is_category = spec.shape.num_elements(), specs.kind_of(spec) is Kind.CATEGORICAL
    if axes := features.image_axes(spec):
        height, width = (spec.shape[axis] for axis in axes)
        channels = _count(size // (height * width), "channel") + (" first" if axes[0] else "")
        return f"an image of {height}x{width} with {channels}" + (" of categories" if is_category else "")
    if is_category:
        return f"{'a category' if size == 1 else f'{size:,} categories'} of {_values(spec)}"
    return _count(size, "number")


def _action(spec: tf.TensorSpec) -> str:
    size = spec.shape.num_elements()
    return f"{_count(size, 'choice')} of {_values(spec)}" if spec.dtype.is_integer else _count(size, "real number")


def _mask(env_batch: EnvBatch) -> str:
    mask_spec = specs.split_mask(env_batch.observation_spec)[1]
    if mask_spec is None:
        return "No mask"
    form = " on combinations" if is_on_combinations(mask_spec, env_batch.action_spec) else ""
    return f"Masked{form} by {env_batch.mask_source}"


def _network(config: Config, frame_spec: Nest) -> str:
    if config.network:
        return str(getattr(config.network, "__name__", config.network))
    convolutions = model.convolutions(config, frame_spec)
    parts: list[Any] = [
        convolutions and _count(len(convolutions), "convolution"),
        config.hidden and f"hidden layers of {', '.join(map(str, config.hidden))}",
        config.lstm_size and f"an LSTM of {config.lstm_size}",
    ]
    return ", then ".join(filter(None, parts)) or "linear"
