"""Trains on small solved games, and compares each policy with the exact solution.

python -m scripts.games.solved [GAME...] [--seeds 0 1] [--set KEY=VALUE]...
"""

import argparse
import functools
import time

import tfq_policies
from tests.environments.games import small_games, solver
from tfq_policies.runs import settings

GAMES = {
    "tictactoe": small_games.TicTacToe,
    "kalah": small_games.Kalah,
    "kalah4": functools.partial(small_games.Kalah, pits=4, seeds=2),
    "boxes": small_games.Boxes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", choices=GAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", action="append", default=[], type=settings.parse_assignment)
    arguments = parser.parse_args()
    for name in arguments.games or GAMES:
        game = GAMES[name]()
        solution = solver.solve(game)
        for seed in arguments.seeds:
            started = time.process_time()
            source = "pettingzoo/tictactoe_v3" if name == "tictactoe" else GAMES[name]
            result = tfq_policies.train(source, seed=seed, **dict(arguments.set))
            seconds = time.process_time() - started
            moves = solver.moves_of(result.policy, game, list(solution))
            worst = [solver.worst_return(game, moves, seat) for seat in (0, 1)]
            print(
                f"{name}, seed {seed}: {result.steps:,} steps in {seconds:.0f} CPU s, best at {result.best_steps}. "
                f"Keeps {solver.share_of_wins_kept(solution, moves):.2%} of the wins in {len(solution):,} positions. "
                f"Worst returns from each seat: {worst[0]:g} and {worst[1]:g}.",
                flush=True,
            )


if __name__ == "__main__":
    main()
