"""Times sample, log_prob and entropy beside TF-Agents' MaskedCategorical, and prints a Markdown table.

Both sides build their distribution from the same logits and mask inside a `tf.function`, and ours is
compiled with XLA. They take turns, so that a change in the machine's load falls on both.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import tfq_policies  # isort: split

import tensorflow as tf
from tf_agents.distributions.masked import MaskedCategorical

SIZES = [(1, 4), (32, 18), (256, 100), (256, 1_000), (1_024, 1_000), (256, 10_000), (1_024, 10_000)]
METHODS = {
    "sample": lambda distribution, actions: distribution.sample(),
    "log_prob": lambda distribution, actions: distribution.log_prob(actions),
    "entropy": lambda distribution, actions: distribution.entropy(),
}
FEWEST_TURNS = 7


def make_call(kind: type, method: str, inputs: list[tf.Tensor], jit_compile: bool) -> Callable[[], np.ndarray]:
    """Returns a function that builds a distribution of this `kind` from `inputs` and calls `method`."""

    @tf.function(jit_compile=jit_compile, autograph=False)
    def call(logits: tf.Tensor, mask: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return METHODS[method](kind(logits, mask=mask), actions)

    return lambda: call(*inputs).numpy()


def median_seconds(calls: list[Callable[[], np.ndarray]], seconds: float) -> list[float]:
    """Returns the median time of each call, over turns that last about `seconds` in all."""
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < FEWEST_TURNS:
        for call, record in zip(calls, times, strict=True):
            call()  # Untimed, so that neither side pays for the caches and threads that the other left.
            start = time.perf_counter()
            call()
            record.append(time.perf_counter() - start)
    return [statistics.median(record) for record in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each row")
    seconds = parser.parse_args().seconds
    rng = np.random.default_rng(0)
    print("| Batch x actions | Method | Stock, µs | Ours, µs | Speed-up |\n|---|---|---:|---:|---:|")
    for rows, width in SIZES:
        mask, actions = rng.random((rows, width)) < 0.5, rng.integers(width, size=rows, dtype=np.int32)
        mask[np.arange(rows), actions] = True
        inputs = [tf.constant(array) for array in (rng.standard_normal(mask.shape, np.float32), mask, actions)]
        for method in METHODS:
            stock = make_call(MaskedCategorical, method, inputs, jit_compile=False)
            ours = make_call(tfq_policies.ShiftedCategorical, method, inputs, jit_compile=True)
            expected, found = stock(), ours()
            if method == "sample":
                np.testing.assert_array_equal(mask[np.arange(rows), found], True)
            else:
                np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
            theirs, mine = (1e6 * median for median in median_seconds([stock, ours], seconds))
            print(f"| {rows:,} x {width:,} | `{method}` | {theirs:,.0f} | {mine:,.0f} | {theirs / mine:.2f}x |")


if __name__ == "__main__":
    main()
