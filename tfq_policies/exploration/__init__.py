"""From an action value to a distribution or a draw. `rules` says how a new type of action value joins in."""

from tfq_policies.exploration import structured  # noqa: F401  Registers its types of action value.
from tfq_policies.exploration.rules import boltzmann, choose, epsilon_greedy, greedy, log_probability, sample

__all__ = ["boltzmann", "choose", "epsilon_greedy", "greedy", "log_probability", "sample"]
