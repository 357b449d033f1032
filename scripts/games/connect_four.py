"""Trains Connect Four by self-play, and plays the export against random moves and OpenSpiel's MCTS.

python -m scripts.games.connect_four DIR [--env ID] [--games N] [--set KEY=VALUE]...
"""

import argparse
import time

import tfq_policies
from tfq_policies.runs import settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--env", default="pettingzoo/connect_four_v3")
    parser.add_argument("--games", type=int, default=200)
    parser.add_argument("--set", action="append", default=[], type=settings.parse_assignment)
    arguments = parser.parse_args()
    started = time.process_time()
    result = tfq_policies.train(arguments.env, out=arguments.out, **dict(arguments.set))
    print(f"{result.steps:,} steps in {time.process_time() - started:.0f} CPU s and {result.seconds:.0f} s", flush=True)
    for opponent in ("random", "mcts:100", "mcts:1000"):
        match = tfq_policies.evaluate(arguments.out, episodes=arguments.games, opponent=opponent)
        print(f"Against {opponent}: {match.summary()}", flush=True)


if __name__ == "__main__":
    main()
