"""Flattens and packs nests of a known structure, much sooner than `tf.nest` does."""

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfq_policies.core.specs import Nest
from tfq_policies.errors import SpecError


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


def flattener(structure: Nest) -> Callable[[Nest], list[Any]]:
    """Returns a function that lists the leaves of a nest like `structure`, and raises a `SpecError` for any other."""
    if not isinstance(structure, Mapping | list | tuple):
        return tf.nest.flatten if tf.nest.is_nested(structure) else lambda leaf: [leaf]
    keys = sorted(structure) if isinstance(structure, Mapping) else range(len(structure))
    parts = [(key, flattener(structure[key])) for key in keys]
    fields = getattr(structure, "_fields", None)

    def flatten(nest: Nest) -> list[Any]:
        try:
            if len(nest) == len(parts) and getattr(nest, "_fields", None) == fields:
                return [leaf for key, part in parts for leaf in part(nest[key])]
        except LookupError, TypeError:
            pass
        raise SpecError(f"The two structures do not match: {nest} and {structure}.")

    return flatten
