"""Measures the share of a default run's CPU time that goes to evaluating, checkpointing and exporting.

python -m scripts.speed.overhead [ENV] [--out DIR]
"""

import argparse
import collections
import tempfile
import time
from unittest import mock

import tfq_policies as tfq
from tfq_policies.training.evaluation import Evaluator
from tfq_policies.training.run_writer import FolderWriter

PARTS = {
    "evaluating": (Evaluator, "__call__"),
    "checkpointing": (FolderWriter, "checkpoint"),
    "exporting": (FolderWriter, "export"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="CartPole-v1")
    parser.add_argument("--out")
    arguments = parser.parse_args()
    seconds: dict[str, float] = collections.defaultdict(float)

    def timed(name, method):
        def call(*args, **keywords):
            started = time.process_time()
            result = method(*args, **keywords)
            seconds[name] += time.process_time() - started
            return result

        return call

    for name, (owner, method) in PARTS.items():
        mock.patch.object(owner, method, timed(name, getattr(owner, method))).start()
    train = timed("all", tfq.train)
    with tempfile.TemporaryDirectory() as scratch:
        result = train(arguments.env, tfq.Config(), arguments.out or scratch)
    print(f"{arguments.env}: {seconds['all']:.1f} s for {result.steps:,} steps, return {result.best_return:.1f}")
    for name in PARTS:
        print(f"{name}: {seconds[name] / seconds['all']:.1%}")


if __name__ == "__main__":
    main()
