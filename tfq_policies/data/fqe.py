"""Fitted Q evaluation (Le et al., 2019) by least squares: what a policy would earn, from logged steps alone.

Each round of the evaluation is the same linear map, so it is found once, and any horizon costs little.
"""

import functools
from typing import NamedTuple

import numpy as np
import tree

from tfq_policies.data import similarity
from tfq_policies.data.estimates import MOST_UNCOVERED, Estimate
from tfq_policies.data.log import Arrays, Log, flat_rows

MOST_FRAMES = 100_000
"""More frames than this would narrow an interval by less than the fit's own error."""
LONGEST_EPISODE = 2_000
"""A longer episode counts as several."""

_MOST_NUMBERS = 100_000_000
_MOST_CENTRES, _LEAST_CENTRES = 256, 16
_RIDGES = (0.001, 0.01, 0.1, 1.0, 10.0, 1e3, 1e6)
_TINY_RIDGE, _LARGEST_TRUSTED_RIDGE = 1e-5, 1.0
# An action is covered where the logs take it at least this share as often as uniform choice would.
_LEAST_COVERAGE = 0.03
_MOST_PRIOR_VARIANCE = 0.1
_FEWEST_EPISODES = 15
_Z_95 = 1.96


def most_frames(log: Log) -> int:
    """Returns how many of a log's frames to estimate from. Large observations allow fewer."""
    return min(MOST_FRAMES, _MOST_NUMBERS // sum(leaf[0].size for leaf in tree.flatten(log.observations)))


class _Fit(NamedTuple):
    """For each action, linear maps from features to the reward `[A, K]` and the next features `[A, K, K]`."""

    rewards: np.ndarray
    successors: np.ndarray
    inverses: np.ndarray


class FittedQ:
    """Estimates policies on one log. All that does not depend on the policy is worked out once.

    Attributes:
        sees_time: Whether the observation tells how far its episode has gone, so that a time limit is a true end.
    """

    def __init__(self, log: Log, horizon: int | None = None, seed: int = 0) -> None:
        self.log = log
        self._known, action = np.unique(flat_rows(log.actions), axis=0, return_inverse=True)
        # One more action stands for all that were never logged.
        self._action, count = action.ravel(), len(self._known) + 1
        centres = int(np.clip(log.steps // (8 * count), _LEAST_CENTRES, _MOST_CENTRES))
        self._features, self._roughness = similarity.features(
            log, _outcomes(log, self._action), centres, np.random.default_rng(seed)
        )
        halves = [log.episode % 2 == side for side in (0, 1)]
        half_grams = [self._gram(half) for half in halves]
        self._projection = np.linalg.inv(sum(half_grams) + _TINY_RIDGE * self._roughness)
        self._frequencies = self._cross_fitted_frequencies(halves, half_grams, count)

        age, longest = log.age, int(log.lengths.max())
        residuals = age - self._features @ (self._projection @ (age @ self._features))
        self.sees_time = bool(residuals.var() <= 0.02 * age.var())
        at_limit = log.is_step & (age == longest - 1)
        # An end that the observation cannot foretell is the horizon's business, and no part of the dynamics.
        self._is_known = log.is_transition | at_limit if self.sees_time else log.is_transition & ~at_limit
        self._goes_on = self._is_known & ~log.terminations & ~at_limit
        self.horizon = horizon or longest
        is_cut_there = (at_limit & ~log.terminations).any() or at_limit.sum() > len(log.starts) / 20
        self._knows_horizon = bool(horizon or is_cut_there)
        self._rounds = horizon or longest * (2 if self.sees_time else 1)
        self._sums = [np.stack(each) for each in zip(*map(self._action_sums, range(count)), strict=True)]
        self._fit = functools.cache(self._solve)

    def _gram(self, rows: np.ndarray) -> np.ndarray:
        features = self._features[rows]
        return features.T @ features

    def _cross_fitted_frequencies(self, halves: list[np.ndarray], grams: list[np.ndarray], count: int) -> np.ndarray:
        """Returns `[frames, A]`: how often the other half of the episodes take each action in such a state."""
        frequencies = np.zeros((len(self.log), count), np.float32)
        for half, gram in zip(halves, grams, strict=True):
            taken = (self._action[:, None] == np.arange(count)) & half[:, None]
            fit = np.linalg.solve(gram + _RIDGES[0] * self._roughness, self._features.T @ taken)
            frequencies[~half] = (self._features @ fit)[~half]
        return frequencies

    def _action_sums(self, action: int) -> tuple[np.ndarray, ...]:
        """Returns both sides of the normal equations of an action's reward, and then of its next features."""
        steps = self.log.is_step & (self._action == action)
        gram, rows = self._gram(steps & self._is_known), np.flatnonzero(steps & self._goes_on)
        rewards = (np.where(steps, self.log.rewards, 0) @ self._features)[:, None]
        return (
            gram + self._gram(steps & ~self._is_known),
            rewards,
            gram,
            self._features[rows].T @ self._features[rows + 1],
        )

    def _solve(self, ridge: float) -> _Fit:
        def shrunk(grams: np.ndarray, sums: np.ndarray) -> np.ndarray:
            """Where an action is rare, its outcome is that of all the actions together."""
            shared = np.linalg.solve(grams.sum(axis=0) + _TINY_RIDGE * self._roughness, sums.sum(axis=0))
            return np.linalg.solve(grams + ridge * self._roughness, sums + ridge * self._roughness @ shared)

        rewards, successors = shrunk(*self._sums[:2])[..., 0], shrunk(*self._sums[2:])
        return _Fit(rewards, successors, np.linalg.inv(self._sums[0] + ridge * self._roughness))

    def estimate(self, actions: Arrays, held_out: np.ndarray | None = None) -> Estimate:
        """Returns the estimate of the policy that takes `actions`, one in each frame.

        A policy that was fitted to some of these frames has also fitted their luck. `held_out` marks the others,
        and the estimate is lowered as far as those clearly fall short of it.
        """
        log, features, chosen = self.log, self._features, self._numbers(actions)
        frames, starts = np.arange(len(log)), log.is_first / log.is_first.sum()
        ridge, step, expected = self._follow(chosen, starts)
        fit = self._fit(ridge)
        # How often an episode of the policy visits each logged frame.
        visits = starts + features @ (self._projection @ expected.sum(axis=0))
        rewards = (features @ fit.rewards.T)[frames, chosen]

        # The estimate is a weighted sum of logged outcomes, so its noise is that of their errors.
        values = _mean_values(self._projection @ (rewards @ features), step, expected[:, 0])
        q_values = features @ (fit.rewards + fit.successors @ values).T
        following = np.where(self._goes_on, np.roll(features @ values, -1), 0)
        errors = np.where(self._is_known, log.rewards + following - q_values[frames, self._action], 0)
        weights = features @ np.einsum("ajk,ak->ja", fit.inverses, self._totals(visits, chosen))
        weights = weights[frames, self._action]
        noise = weights * errors
        variance = np.square(noise).sum() + q_values[frames, chosen][log.is_first].var() / log.is_first.sum()
        mean = visits @ rewards + (0 if held_out is None else _disappointment(noise[held_out]) / held_out.mean())

        is_uncovered = self._is_rare(chosen) | self._is_unseen(chosen) | (ridge > _LARGEST_TRUSTED_RIDGE)
        is_uncovered |= held_out is None and self._rests_on_little(weights, visits.sum())
        uncovered_steps = max(visits @ is_uncovered, 0)
        margin = _Z_95 * np.sqrt(variance) + uncovered_steps * np.ptp(np.append(log.rewards, 0))
        uncovered = 1 - (1 - min(uncovered_steps / max(visits.sum(), 1), 1)) ** max(visits.sum(), 1)
        if not self._knows_horizon and len(expected):
            # The log cannot say how long an episode may last, if it outlasts all of those that ended by themselves.
            uncovered = np.clip(expected[-1, 0], uncovered, 1)
        agreement = (chosen == self._action)[log.is_step].mean()
        possible = self.horizon * np.array([min(log.rewards.min(), 0), max(log.rewards.max(), 0)])
        if held_out is None and uncovered > MOST_UNCOVERED:
            # One step into the unknown can decide the rest of its episode.
            margin = max(margin, uncovered * np.ptp(possible))
        mean, low, high = np.clip([mean, mean - margin, mean + margin], *possible).tolist()
        return Estimate(mean, low, high, float(log.returns.mean()), float(uncovered), float(agreement), self.horizon)

    def _rests_on_little(self, weights: np.ndarray, episode_length: float) -> bool:
        """Says whether the weights of the logged steps amount to only a few episodes, of the many that there are."""
        weights = weights[self.log.is_step]
        least = min(_FEWEST_EPISODES, len(self.log.starts) / 20)
        return bool(weights.sum() ** 2 < least * episode_length * np.square(weights).sum())

    def _numbers(self, actions: Arrays) -> np.ndarray:
        """Returns the place of each action among those that were logged."""
        places = {tuple(row): place for place, row in enumerate(self._known.tolist())}
        return np.array([places.get(tuple(row), len(places)) for row in flat_rows(actions).tolist()])

    def _totals(self, weights: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Returns `[A, K]`: the weighted sum of the features of the frames in which each action is chosen."""
        return np.where(chosen == np.arange(len(self._known) + 1)[:, None], weights, 0) @ self._features

    def _follow(self, chosen: np.ndarray, starts: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Follows the policy from the `starts`, with the least ridge at which that does not diverge.

        Returns the ridge, the map `[K, K]` of one step, and the mean features `[rounds - 1, K]` after each step.
        """
        grams = {action: self._gram(chosen == action) for action in np.unique(chosen)}
        totals, expected = self._totals(starts, chosen), np.zeros((self._rounds - 1, len(self._roughness)))
        for ridge in _RIDGES:
            successors = self._fit(ridge).successors
            step = self._projection @ sum(gram @ successors[action] for action, gram in grams.items())
            for index in range(len(expected)):
                expected[index] = expected[index - 1] @ step if index else np.einsum("ak,akj->j", totals, successors)
                # This is the sum of the squares of the weights on the frames, which probabilities keep within 1.
                if not expected[index] @ self._projection @ expected[index] < 2:
                    break
            else:
                break
        return ridge, step, expected

    def _is_rare(self, chosen: np.ndarray) -> np.ndarray:
        """Marks the most steps, of those where the chosen action looks rarest, among which the logs all but lack it."""
        steps, least = np.flatnonzero(self.log.is_step), _LEAST_COVERAGE / len(self._known)
        steps = steps[np.argsort(self._frequencies[steps, chosen[steps]], kind="stable")]
        needed = least * np.arange(1, len(steps) + 1)
        # A few steps may lack it by chance.
        is_lacking = (np.cumsum((chosen == self._action)[steps]) < needed) & (needed > 2)
        is_rare = np.zeros(len(chosen), bool)
        is_rare[steps[: np.flatnonzero(is_lacking).max(initial=-1) + 1]] = True
        return is_rare

    def _is_unseen(self, chosen: np.ndarray) -> np.ndarray:
        """Marks the frames in which the fit of the chosen action rests on the ridge, for want of steps like them."""
        is_unseen = chosen == len(self._known)
        for action, inverse in enumerate(self._fit(_RIDGES[0]).inverses[:-1]):
            features = self._features[rows := (chosen == action) & (self._action != action)]
            is_unseen[rows] = _RIDGES[0] * np.einsum("nk,nk->n", features @ inverse, features) > _MOST_PRIOR_VARIANCE
        return is_unseen


def _disappointment(errors: np.ndarray) -> float:
    """Returns as much of a negative sum of errors as chance does not explain."""
    return min(errors.sum() + _Z_95 * np.sqrt(np.square(errors).sum()), 0)


def _mean_values(rewards: np.ndarray, step: np.ndarray, survival: np.ndarray) -> np.ndarray:
    """Returns the weights of the state value, averaged over the numbers of steps that an episode has left."""
    values, total = np.zeros_like(rewards), np.zeros_like(rewards)
    for share in np.abs(survival[::-1]):
        values = rewards + step @ values
        total += share * values
    return total / (np.abs(survival).sum() or 1)


def _outcomes(log: Log, action: np.ndarray) -> np.ndarray:
    """Returns what the features should be able to foretell, `[frames, T]`, each kind with a variance of 1."""
    totals, frames = np.cumsum(np.append(0.0, log.rewards)), np.arange(len(log))
    ends = np.append(log.starts[1:], len(log))[log.episode]
    ahead = [totals[np.minimum(frames + steps, ends)] - totals[frames] for steps in (1, 5, 25)]
    taken = (action[:, None] == np.argsort(-np.bincount(action))[:16]).astype(float)
    payoffs = (taken - taken.mean(axis=0)) * (ahead[0] - ahead[0].mean())[:, None]
    kinds = [np.reshape(kind, (len(log), -1)) for kind in (*ahead, log.terminations.astype(float), taken, payoffs)]
    return np.hstack([(kind - kind.mean(axis=0)) / (np.sqrt(kind.var(axis=0).sum()) or 1) for kind in kinds])
