"""Fits a log of ten million rows of 50 features, and prints the CPU time, the peak memory and the regret."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tfq_policies as tfq

ROWS, FEATURES, ACTIONS = 10_000_000, 50, 4


def write_log(path):
    """Actions are random, and action `a` pays feature `a`."""
    rng, rows = np.random.default_rng(0), np.arange(ROWS)
    features, actions = rng.integers(-50, 51, (FEATURES, ROWS), np.int8), rng.integers(ACTIONS, size=ROWS)
    table = pd.DataFrame({f"x{index}": column for index, column in enumerate(features)})
    table.assign(episode=rows // 20, action=actions, reward=features[actions, rows]).to_parquet(path)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        write_log(path := Path(scratch, "log.parquet"))
        started = time.process_time()
        result = tfq.fit(path, out=Path(scratch, "run"), steps=3_840)
        seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        asked = np.random.default_rng(1).integers(-50, 51, (10_000, FEATURES))
        actions = tfq.load_policy(result.folder / "policy").act(asked).action
    paid, best = asked[np.arange(len(asked)), actions].mean(), asked[:, :ACTIONS].max(axis=1).mean()
    print(f"{seconds:.0f} CPU seconds, {peak:.1f} GB at most. A step pays {paid:.2f}, of {best:.2f} at best.")


if __name__ == "__main__":
    main()
