"""Exact values of a small two-seat game without chance, and how a policy measures up to them."""

import functools

import numpy as np
from tf_agents.trajectories import time_step

from tfq_policies import CompiledPolicy


def solve(game, gamma=1.0):
    """Returns, for each position in which a move can be made, each move's minimax value to the mover.

    It works with seat 0's return throughout, so it shares no change of sign with the code that it checks.
    """
    solution = {}

    @functools.cache
    def value(position):
        moves = {action: game.after(position, action) for action in game.legal(position)}
        values = {action: rewards[0] + gamma * value(after) for action, (after, rewards) in moves.items()}
        if values:
            solution[position] = {action: -each if position[0] else each for action, each in values.items()}
        return (min if position[0] else max)(values.values(), default=0)

    value(game.start(None))
    return solution


def observations(game, positions):
    """Returns the mover's observation of each position, as a batch."""
    seen = [game.seen(position, position[0]) for position in positions]
    return {key: np.array([each[key] for each in seen]) for key in seen[0]}


def moves_of(policy, game, positions):
    """Returns the policy's move in each position."""
    steps = time_step.restart(observations(game, positions), len(positions))
    return dict(zip(positions, CompiledPolicy(policy).action(steps).action.tolist(), strict=True))


def share_of_wins_kept(solution, moves):
    """Returns the share of the won positions in which the move wins too."""
    return np.mean([values[moves[position]] > 0 for position, values in solution.items() if max(values.values()) > 0])


def worst_return(game, moves, seat):
    """Returns what `moves` earn from a seat against the line of play that does them most harm."""

    @functools.cache
    def worst(position):
        legal = game.legal(position)
        results = [
            game.after(position, move) for move in ([moves[position]] if legal and position[0] == seat else legal)
        ]
        return min((rewards[seat] + worst(after) for after, rewards in results), default=0)

    return worst(game.start(None))
