"""What a log says of a policy."""

import dataclasses

MOST_UNCOVERED = 0.1


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A policy's mean undiscounted return, over episodes of at most `horizon` steps.

    Attributes:
        low: With `high`, an interval of 95% for the noise in the logs, widened for each uncovered step.
        logged_return: The mean return of the logged episodes.
        uncovered: The chance that an episode takes an action that the logs lack in states like its own, or
            outlasts every logged one.
        agreement: The share of the logged steps on which the policy would have done the same.
    """

    mean: float
    low: float
    high: float
    logged_return: float
    uncovered: float
    agreement: float
    horizon: int

    @property
    def is_covered(self) -> bool:
        """Whether the policy stays where the logs can speak for it."""
        return self.uncovered <= MOST_UNCOVERED

    def summary(self) -> str:
        """Returns the estimate in words, with a warning if the logs do not cover the policy."""
        words = (
            f"Estimated return {self.mean:.5g} ({self.low:.5g} to {self.high:.5g}) in at most {self.horizon:,} steps. "
            f"The logged return is {self.logged_return:.5g}, and {self.agreement:.0%} of the logged actions agree."
        )
        warning = (
            f"\nWarning: the policy leaves what the logs cover. In {self.uncovered:.0%} of its episodes it takes an "
            "action that they lack in such states, or goes on for longer than any of them, so the estimate is a guess."
        )
        return words if self.is_covered else words + warning
