"""NumPy references and shared checks for distributions and action values."""

import numpy as np
import tensorflow as tf
from scipy import special, stats

SEED = (1, 2)


def masked_case(*shape, seed=0, scale=2.0):
    """Returns float32 values and a mask that leaves each row a legal action."""
    rng = np.random.default_rng(seed)
    mask = rng.random(shape) < 0.6
    np.put_along_axis(mask, rng.integers(shape[-1], size=(*shape[:-1], 1)), True, axis=-1)
    return rng.normal(scale=scale, size=shape).astype(np.float32), mask


def softmax(values, mask=True):
    return special.softmax(np.where(mask, np.asarray(values, np.float64), -np.inf), axis=-1)


def take(values, index):
    return np.take_along_axis(values, np.asarray(index)[..., None], axis=-1)[..., 0]


def run(mode, function, *arrays):
    """Calls `function` in `mode` on real arguments, which no constant folding can reach."""
    return tf.nest.map_structure(np.asarray, mode(function)(*map(tf.constant, arrays)))


def gradients(function):
    """Returns a function that gives the gradients of the sum of `function` for all of its arguments."""

    def differentiate(*arguments):
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            total = tf.reduce_sum(function(*arguments))
        return [tf.convert_to_tensor(g) for g in tape.gradient(total, arguments, unconnected_gradients="zero")]

    return differentiate


def assert_gradients_match_differences(mode, function, *arrays):
    """Compares each gradient with a central difference along a random direction, in float64."""
    rng, step = np.random.default_rng(0), 1e-6
    arrays = [np.asarray(array, np.float64) for array in arrays]
    for place, gradient in enumerate(run(mode, gradients(function), *arrays)):
        direction = rng.normal(size=gradient.shape)
        ends = [
            np.sum(
                function(*(tf.constant(a + sign * step * direction if i == place else a) for i, a in enumerate(arrays)))
            )
            for sign in (1, -1)
        ]
        np.testing.assert_allclose(np.sum(gradient * direction), (ends[0] - ends[1]) / (2 * step), rtol=1e-5, atol=1e-7)


def assert_frequencies_match(indices, probs):
    """Checks draws `[N]` against `probs` `[A]`: none of an impossible action, and no count far in a tail."""
    counts = np.bincount(indices, minlength=len(probs))
    np.testing.assert_array_equal(counts[probs == 0], 0)
    low, high = stats.binom.interval(1 - 1e-8, len(indices), probs)
    np.testing.assert_array_equal(counts, np.clip(counts, low, high))
    expected = probs * len(indices)
    common = expected > 5
    if common.sum() > 1:
        statistic = np.sum((counts - expected)[common] ** 2 / expected[common])
        np.testing.assert_array_less(1e-5, stats.chi2.sf(statistic, common.sum()))
