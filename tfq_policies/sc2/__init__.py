"""StarCraft II through pysc2. Nothing else in the package imports this."""

from tfq_policies.sc2.environment import Environment
from tfq_policies.sc2.interface import Interface, function_table
from tfq_policies.sc2.network import QNetwork

__all__ = ["Environment", "Interface", "QNetwork", "function_table"]
