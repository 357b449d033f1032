"""Times a cycle of a full prioritized replay beside cpprb's, and prints a Markdown table.

A cycle adds one CartPole transition, draws 64 with their weights, and sets those 64 priorities. cpprb does
not build on Python 3.14, so the argument is the Python of another environment, such as 3.11 with `cpprb "numpy<2"`.
"""

import argparse
import statistics
import subprocess
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tfq_policies as tfq  # isort: split

import tensorflow as tf
from tf_agents.trajectories import Trajectory

BATCH, CYCLES_A_LOOP, TURNS = 64, 1_000, 9
ERRORS = np.random.default_rng(0).exponential(size=BATCH).astype(np.float32)


def our_cycles(capacity: int) -> dict[str, tuple[Callable[[], object], int]]:
    """Returns each way to run cycles, and how many one call runs."""
    one, mid = tf.ones([1]), tf.ones([1], tf.int32)
    frame = Trajectory(mid, tf.ones([1, 4]), mid, (), mid, one, one)
    spec = tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), frame)
    replay = tfq.PrioritizedReplayBuffer(spec, 1, capacity, seed=0)
    errors = tf.constant(ERRORS)

    def cycle() -> tuple[Trajectory, tf.Tensor]:
        replay.add_batch(frame)
        windows, info = replay.get_next(BATCH, 2)
        replay.update_priorities(info.ids, errors)
        return windows, info.weights

    def repeated(body: Callable[[], object], result: object) -> Callable[[tf.Tensor], object]:
        # The loop returns its last sample, so that XLA cannot leave the reads out.
        def loop(times: tf.Tensor) -> object:
            return tf.while_loop(lambda done, _: done < times, lambda done, _: (done + 1, body()), (0, result))

        return tf.function(loop, jit_compile=True)

    repeated(lambda: replay.add_batch(frame) or one, one)(tf.constant(capacity))
    loop, times = repeated(cycle, cycle()), tf.constant(CYCLES_A_LOOP)
    return {
        "Ours in an XLA loop, as in `train`": (lambda: loop(times), CYCLES_A_LOOP),
        "Ours, one XLA call a cycle": (tf.function(cycle, jit_compile=True), 1),
        "Ours, three calls from Python": (cycle, 1),
    }


def microseconds(capacity: int, peer_python: str) -> dict[str, float]:
    contestants = our_cycles(capacity)
    turns: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(TURNS):
        for name, (call, cycles) in contestants.items():
            calls = max(1, 200 // cycles)
            turns[name].append(timeit.timeit(call, timer=time.process_time, number=calls) / (calls * cycles) * 1e6)
    theirs = subprocess.check_output([peer_python, Path(__file__).with_name("peers") / "run_cpprb.py", str(capacity)])
    return {"cpprb, three calls": float(theirs)} | {name: statistics.median(times) for name, times in turns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python")
    peer_python = parser.parse_args().peer_python
    tfq.use_one_thread()
    small, large = microseconds(10**4, peer_python), microseconds(10**6, peer_python)
    print("| CPU µs a cycle | 10,000 items | 1,000,000 items |\n|---|---|---|")
    for name in small:
        print(f"| {name} | {small[name]:.0f} | {large[name]:.0f} |")


if __name__ == "__main__":
    main()
