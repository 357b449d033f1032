"""Says when a run has learnt nothing, and why that may be. This module does not import TensorFlow."""

import math
import statistics
from collections.abc import Sequence

from tfq_policies.runs.config import Config
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import Score

_FEW_UPDATES, _FEW_EPISODES = 1_000, 30
_WILD_RATIO, _DOMINANT_SHARE = 5, 0.9


def verdict(rows: Sequence[Report], score: Score | None, config: Config) -> str | None:
    """Returns a few sentences if the run made no update, or ended no better than its first, random episodes."""
    if not rows or not rows[-1].updates:
        cause = "updates_per_round is 0" if not config.updates_per_round else "the run ended before learning started"
        cure = f"Raise steps, or lower learning_starts from {config.learning_starts}."
        return f"No update was made, so the policy is untrained: {cause}." + f" {cure}" * bool(config.updates_per_round)
    played = [row for row in rows if row.episode_return is not None]
    if config.start_from or not played or not _is_random(played[0], config):
        return None
    first = [played[0], *(row for row in played[1:] if not row.updates)]
    later = played[max(len(first), len(played) * 9 // 10) :]
    if score is None and not later:
        return None
    random_return, random_episodes = _mean_return(first)
    final_return, final_episodes = (score.mean, score.episodes) if score else _mean_return(later)
    # The spread of single episodes is known only from an evaluation. Without one, the rows' own must serve.
    spread = score.std if score else statistics.pstdev(_returns(later)) * math.sqrt(final_episodes / len(later))
    if final_return > random_return + 2 * spread * math.sqrt(1 / final_episodes + 1 / random_episodes):
        return None
    return (
        f"The run ended with a return of {final_return:.4g}, which is not clearly better than the {random_return:.4g} "
        f"of its first, random episodes. {_likeliest_cause(played, rows[-1].updates)}"
    )


def _is_random(row: Report, config: Config) -> bool:
    return row.steps <= 2 * float(config.learning_starts) or (row.epsilon or 0) >= 0.5


def _returns(rows: Sequence[Report]) -> list[float]:
    return [row.episode_return or 0.0 for row in rows]


def _mean_return(rows: Sequence[Report]) -> tuple[float, int]:
    """Returns the mean return of the rows' episodes, and their number."""
    counts = [row.episodes for row in rows]
    return statistics.fmean(_returns(rows), counts), sum(counts)


def _likeliest_cause(played: Sequence[Report], updates: int) -> str:
    last, returns = played[-1], _returns(played)
    largest_return = max(abs(row.discounted_return or 0) for row in played)
    action, share = max((last.action_shares or {"": 0}).items(), key=lambda entry: entry[1])
    if not any(row.learning_rate for row in played):
        return "The learning rate is 0."
    if math.isclose(min(returns), max(returns), rel_tol=1e-6):
        return "Every episode had the same return, so it has nothing to learn from. Check the reward, or raise steps."
    if abs(last.q_value or 0) > _WILD_RATIO * largest_return:
        return (
            f"It predicts a value of {last.q_value:.3g} where episodes gave {last.discounted_return:.3g}, so the "
            "Q-values have run away. Lower learning_rate or gamma."
        )
    if updates < _FEW_UPDATES:
        return f"It made only {updates:,} updates. Raise steps."
    if (episodes := sum(row.episodes for row in played)) < _FEW_EPISODES:
        return f"Only {episodes} episodes ended. Raise steps, or shorten the episodes."
    if share > _DOMINANT_SHARE:
        return (
            f"It takes the action {action} on {share:.0%} of steps. Check that the observation shows what the choice "
            "depends on, or explore for longer."
        )
    return "The figures show no fault, so the observation may lack what the choice depends on, or the run is too short."
