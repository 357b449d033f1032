"""The losses between a prediction and a target."""

import tensorflow as tf


def huber(targets: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
    """Returns half the squared error up to 1, and the absolute error less a half beyond."""
    error = targets - predictions
    # The slope is the clipped error, and holding it constant leaves that as the whole gradient.
    slope = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return slope * (error - 0.5 * slope)


def squared(targets: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
    """Returns the squared error."""
    return tf.square(targets - predictions)


def quantile_huber(targets: tf.Tensor, quantiles: tf.Tensor, taus: tf.Tensor) -> tf.Tensor:
    """Returns the quantile Huber loss `[...]` (Dabney et al., 2018), summed over quantiles and averaged over targets.

    Args:
        targets: Samples of the target distribution, `[..., M]`.
        quantiles: The predictions, `[..., K]`.
        taus: Their quantile levels, `[K]`.
    """
    targets, quantiles = targets[..., :, None], quantiles[..., None, :]
    weights = tf.where(targets < quantiles, 1.0 - taus, taus)
    return tf.reduce_mean(tf.reduce_sum(weights * huber(targets, quantiles), axis=-1), axis=-1)


def project(values: tf.Tensor, probabilities: tf.Tensor, atoms: tf.Tensor) -> tf.Tensor:
    """Returns the distribution `[..., K]` on evenly spaced `atoms` nearest to the given one (Bellemare et al., 2017).

    Each of `values`, `[..., M]`, shares its probability between the two atoms around it.
    """
    places = (tf.clip_by_value(values, atoms[0], atoms[-1]) - atoms[0]) / (atoms[1] - atoms[0])
    places += tf.zeros_like(probabilities)
    count, rows = atoms.shape[0], tf.size(places) // places.shape[-1]
    below = tf.clip_by_value(tf.cast(places, tf.int32), 0, count - 2)
    moved_up = probabilities * tf.minimum(places - tf.cast(below, places.dtype), 1.0)
    targets = tf.reshape(below, [rows, -1]) + count * tf.range(rows)[:, None]
    # Both shares are summed at the atom below, and the upper ones then move up by one.
    shares = tf.reshape(tf.stack([probabilities - moved_up, moved_up], axis=-1), [rows, -1, 2])
    sums = tf.math.unsorted_segment_sum(shares, targets, rows * count)
    return tf.reshape(sums[:, 0] + tf.roll(sums[:, 1], 1, axis=0), tf.concat([tf.shape(places)[:-1], [count]], 0))
