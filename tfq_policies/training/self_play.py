"""Judges a policy that learns by self-play, whose own return says nothing, by matches against other players."""

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfq_policies.environments.games.batches import GameBatch
from tfq_policies.errors import ConfigError
from tfq_policies.export.loading import load_policy
from tfq_policies.policies.compiled import CompiledPolicy
from tfq_policies.runs import run_folder
from tfq_policies.training.learner import Learner
from tfq_policies.training.matches import Match, MatchBatch, Player
from tfq_policies.training.opponents import MctsPlayer, RandomPlayer
from tfq_policies.training.policy_runner import Policy, PolicyRunner

type Opponent = Policy | str | os.PathLike[str]
"""`random`, `self`, `mcts:SIMULATIONS`, a policy, or the folder of a run or of an export."""

_SNAPSHOTS = 3
_MATCH_STREAM = 0x6D617463
_REPORTED_STREAM = 2
# Two fixed policies can repeat their moves for ever.
_LONGEST_IN_RANDOM_GAMES = 20


def match(policy: Policy, like: GameBatch, opponent: Opponent | None, games: int, seed: int, max_moves: int) -> Match:
    """Plays `policy` in copies of a game. The default opponent is `random`, or `self` if rewards are shared."""
    opponent = _default_opponent(like) if opponent is None else opponent
    with contextlib.closing(MatchBatch(like, games)) as batch:
        other = _player(policy if opponent == "self" else opponent, batch)
        opening = batch.opening if isinstance(other, PolicyRunner) else 0
        return batch.play(PolicyRunner(policy, batch), other, games, np.random.default_rng(seed), max_moves, opening)


def _default_opponent(batch: GameBatch) -> str:
    return "self" if batch.traits.is_shared else "random"


def _player(opponent: Opponent, batch: MatchBatch) -> Player:
    if isinstance(opponent, Policy):
        return PolicyRunner(opponent, batch)
    if opponent == "random":
        return RandomPlayer(batch)
    if search := re.fullmatch(r"mcts(?::([1-9]\d{0,6}))?", str(opponent)):
        return MctsPlayer(batch, int(search[1] or 1_000))
    if not isinstance(opponent, str | os.PathLike) or not os.path.exists(os.path.expanduser(opponent)):
        raise ConfigError(
            f"The opponent must be random, self, mcts:N with 1 to 9,999,999 simulations, or the folder of a run, "
            f"but is {opponent!r}."
        )
    return PolicyRunner(load_policy(run_folder.find_export(opponent)), batch)


def _assign(variables: Sequence[tf.Variable], values: Sequence[tf.Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


@dataclasses.dataclass(frozen=True, eq=False)
class _SnapshotPlayer:
    """Lends the policy other weights for each move, which costs less than compiling a second network."""

    runner: PolicyRunner
    live: Sequence[tf.Variable]
    weights: Sequence[tf.Variable]

    def start(self, seed: int) -> None:
        self.runner.start(seed)

    def __call__(self, leaves: list[np.ndarray]) -> list[np.ndarray]:
        present = [variable.read_value() for variable in self.live]
        try:
            _assign(self.live, self.weights)
            return self.runner(leaves)
        finally:
            _assign(self.live, present)


class SelfPlayEvaluator:
    """Plays equally many games against a random player and against each of the policy's last few snapshots.

    Where rewards are shared, the policy plays with itself instead.

    Attributes:
        snapshots: The earlier weights, newest first, for a checkpoint to hold.
    """

    def __init__(self, learner: Learner, like: GameBatch, stack: contextlib.ExitStack) -> None:
        policy, self._seed = CompiledPolicy(learner.policy), learner.config.seed
        games = _games_against_each(learner.config.eval_episodes, 1 + _SNAPSHOTS, like.seats)
        self._batch = batch = stack.enter_context(contextlib.closing(MatchBatch(like, games)))
        self._live = list(learner.policy.variables())
        count = 0 if like.traits.is_shared else _SNAPSHOTS
        self.snapshots = [[tf.Variable(variable, trainable=False) for variable in self._live] for _ in range(count)]
        self._player = PolicyRunner(policy, batch)
        self._opponents = [
            (_default_opponent(like), PolicyRunner(policy, batch) if like.traits.is_shared else RandomPlayer(batch)),
            *(("snapshots", _SnapshotPlayer(PolicyRunner(policy, batch), self._live, old)) for old in self.snapshots),
        ]

    def take_snapshot(self) -> None:
        """Puts the present weights in place of the oldest."""
        for older, newer in reversed(list(zip(self.snapshots, [self._live, *self.snapshots], strict=False))):
            _assign(older, newer)

    def __call__(self, stream: int, episodes: int, on_step: Callable[[], None]) -> Match:
        # The score that a run reports must mean the same in every run.
        opponents = self._opponents[:1] if stream == _REPORTED_STREAM else self._opponents
        batch, matches = self._batch, dict[str, Match]()
        games = _games_against_each(episodes, len(opponents), batch.seats)
        max_moves = math.ceil(_LONGEST_IN_RANDOM_GAMES * batch.traits.length)
        for index, (name, opponent) in enumerate(opponents):
            seeds = np.random.default_rng([self._seed, _MATCH_STREAM + stream, index])
            opening = batch.opening if name == "snapshots" else 0
            played = batch.play(self._player, opponent, games, seeds, max_moves, opening, on_step=on_step)
            matches[name] = matches[name] + played if name in matches else played
        first, *others = matches.values()
        figures = {f"{name}_{key}": count for name, each in matches.items() for key, count in each.tally().items()}
        return dataclasses.replace(sum(others, first), figures={} if batch.traits.is_shared else figures)


def _games_against_each(games: int, opponents: int, seats: int) -> int:
    return math.ceil(games / opponents / seats) * seats
