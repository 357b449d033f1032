"""Prints the CPU microseconds of one cycle of cpprb's full prioritized replay, whose capacity is the argument."""

import statistics
import sys
import time
import timeit

import cpprb
import numpy as np

BATCH = 64


def main(capacity: int) -> None:
    columns = {"obs": {"shape": 4}, "act": {"dtype": np.int32}, "rew": {}, "done": {}}
    replay = cpprb.PrioritizedReplayBuffer(capacity, columns, next_of="obs")
    rows, zeros = np.ones([capacity, 4], np.float32), np.zeros(capacity)
    replay.add(obs=rows, next_obs=rows, act=zeros, rew=zeros, done=zeros)
    errors = np.random.default_rng(0).exponential(size=BATCH).astype(np.float32)

    def cycle() -> None:
        replay.add(obs=rows[0], next_obs=rows[0], act=0, rew=1.0, done=0.0)
        replay.update_priorities(replay.sample(BATCH)["indexes"], errors)

    print(statistics.median(timeit.repeat(cycle, timer=time.process_time, number=200, repeat=9)) / 200 * 1e6)


if __name__ == "__main__":
    main(int(sys.argv[1]))
