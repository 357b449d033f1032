"""Describes each logged observation by how near it is to some others, so that a linear fit can follow any function."""

from typing import NamedTuple

import numpy as np
import tree
from gymnasium import spaces

from tfq_policies.data.log import Log, space_leaves

_WIDEST_CATEGORY = 32
_MOST_COLUMNS = 256
_BLOCK_ROWS = 4096
_LEAST_RELEVANCE = 0.02
_RELEVANCE_ROWS, _RELEVANCE_CENTRES, _RELEVANCE_ROUNDS = 10_000, 128, 3


class Features(NamedTuple):
    """`values` `[frames, K]`, and the matrix `[K, K]` whose quadratic form is the roughness of a function of them."""

    values: np.ndarray
    roughness: np.ndarray


def features(log: Log, outcomes: np.ndarray, centres: int, rng: np.random.Generator) -> Features:
    """Returns a constant, the observation, and its nearness to so many `centres`.

    Distance follows the columns that matter to `outcomes`, `[frames, T]`. If the distinct observations are at
    most twice as many, each is a centre, and the features can hold any table.
    """
    points = _points(log, rng)
    return _expanded(points * _relevance(points, outcomes, rng), centres, rng)[0]


def _points(log: Log, rng: np.random.Generator) -> np.ndarray:
    """Returns the observations and masks as columns without units."""
    parts = []
    for leaf, space in zip(tree.flatten(log.observations), space_leaves(log.observation_space), strict=True):
        flat = leaf.reshape(len(log), -1)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            index = flat - flat.min()
            count = int(index.max()) + 1
            # Random directions are about as far apart as those of a one-hot code.
            codes = np.eye(count) if count <= _WIDEST_CATEGORY else rng.normal(size=(count, _WIDEST_CATEGORY))
            parts.append((codes / np.linalg.norm(codes, axis=1, keepdims=True)).astype(np.float32)[index])
        else:
            spread = flat.std(axis=0, dtype=np.float64)
            centred = (flat - flat.mean(axis=0, dtype=np.float64)) / np.where(spread > 0, spread, 1)
            parts.append(np.clip(centred, -10, 10).astype(np.float32))
    parts += [] if log.action_masks is None else tree.flatten(log.action_masks)
    points = np.concatenate([part.reshape(len(log), -1) for part in parts], axis=1, dtype=np.float32)
    if points.shape[1] > _MOST_COLUMNS:
        points = points @ rng.standard_normal((points.shape[1], _MOST_COLUMNS), np.float32)
    return points - points.mean(axis=0, dtype=np.float64)


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = points @ (-2 * centres.T)
    squares += np.square(points).sum(axis=1, keepdims=True)
    squares += np.square(centres).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _expanded(points: np.ndarray, count: int, rng: np.random.Generator) -> tuple[Features, np.ndarray, float]:
    """Returns the features of a Laplace kernel, its centres and its width."""
    width = 2 * np.sqrt(2 * points.var(axis=0).sum()) or 1.0
    points = points / width
    distinct = np.sort(np.unique(np.round(points @ rng.normal(size=points.shape[1]), 9), return_index=True)[1])
    centres = points[distinct if len(distinct) <= 2 * count else rng.permutation(distinct)[:count]]
    values = np.empty((len(points), 1 + points.shape[1] + len(centres)))
    values[:, 0], values[:, 1 : -len(centres)] = 1, points
    for start in range(0, len(points), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        np.exp(-_distances(points[block], centres), out=values[block, -len(centres) :])
    roughness = np.eye(values.shape[1])
    roughness[-len(centres) :, -len(centres) :] = np.exp(-_distances(centres, centres)) + 1e-6 * np.eye(len(centres))
    return Features(values, roughness), centres, width


def _relevance(points: np.ndarray, outcomes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Weighs each column by the typical slope along it of a fit to `outcomes` (Radhakrishnan et al., 2024)."""
    rows = rng.permutation(len(points))[:_RELEVANCE_ROWS]
    points, outcomes, weights = points[rows], outcomes[rows], np.ones(points.shape[1])
    for _ in range(_RELEVANCE_ROUNDS):
        (values, roughness), centres, width = _expanded(points * weights, _RELEVANCE_CENTRES, rng)
        fit = np.linalg.solve(values.T @ values + 0.1 * roughness, values.T @ outcomes)
        linear, near = fit[1 : -len(centres)], fit[-len(centres) :]
        some = points[:500] * weights / width
        distances = _distances(some, centres)
        pull = np.exp(-distances) / np.where(distances > 1e-4, distances, np.inf)
        slopes = linear + np.tensordot(pull, centres[..., None] * near[:, None], 1)
        slopes -= some[..., None] * (pull @ near)[:, None]
        weights = weights * np.sqrt(np.square(slopes).sum(axis=-1).mean(axis=0)) + 1e-12
        weights = np.maximum(weights / weights.max(), _LEAST_RELEVANCE)
    return weights
