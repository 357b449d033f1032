"""StarCraft II through pysc2. Nothing else in the package imports this."""

try:
    import pysc2.lib.actions  # noqa: F401
except (ImportError, TypeError) as error:  # Its protocol buffers raise a TypeError under a newer protobuf.
    raise ImportError(
        "tfq_policies.sc2 needs pysc2 4.0 and protobuf<3.21. Under Python 3.10, install tfq-policies[sc2]."
    ) from error

from tfq_policies.sc2.environment import Environment
from tfq_policies.sc2.interface import Interface, function_table
from tfq_policies.sc2.network import QNetwork

__all__ = ["Environment", "Interface", "QNetwork", "function_table"]
