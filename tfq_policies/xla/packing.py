"""Arranges flat results as a nest, much sooner than `tf.nest` does."""

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfq_policies.core.specs import Nest


def packer(structure: Nest) -> Callable[[Iterator[Any]], Nest]:
    """Returns a function that takes leaves from an iterator and arranges them like `structure`."""
    if not tf.nest.is_nested(structure):
        return next
    if isinstance(structure, Mapping):
        entries = [(key, packer(structure[key])) for key in sorted(structure)]
        mapping = collections.OrderedDict if isinstance(structure, collections.OrderedDict) else dict
        blank = dict.fromkeys(structure)  # Keeps the order of the keys.
        return lambda leaves: mapping(blank | {key: pack(leaves) for key, pack in entries})
    if isinstance(structure, list | tuple):
        parts = [packer(part) for part in structure]
        sequence = getattr(structure, "_make", list if isinstance(structure, list) else tuple)
        return lambda leaves: sequence([pack(leaves) for pack in parts])
    size = len(tf.nest.flatten(structure))
    return lambda leaves: tf.nest.pack_sequence_as(structure, [next(leaves) for _ in range(size)])
