"""Sums up several runs, as Agarwal et al. (2021) advise. This module does not import TensorFlow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2_000


class Estimate(NamedTuple):
    """An interquartile mean, and its 95% bootstrap interval."""

    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """Returns the mean over the last axis, without its lowest and highest quarters."""
    ordered = np.sort(scores)
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def estimate(scores: ArrayLike) -> Estimate:
    """Sums up `[..., runs]`. The runs are what is resampled, since they differ more than their episodes suggest."""
    scores = np.asarray(scores, float)
    draws = np.random.default_rng(0).integers(scores.shape[-1], size=(_RESAMPLES, scores.shape[-1]))
    return Estimate(interquartile_mean(scores), *np.percentile(interquartile_mean(scores[..., draws]), [2.5, 97.5], -1))
