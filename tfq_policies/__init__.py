"""Masked, shifted and structured Q-learning for TF-Agents, compiled with XLA."""

import lazy_loader

from tfq_policies.system import libraries, pysc2_repairs

libraries.prepare()
pysc2_repairs.prepare()

# The public names are listed in __init__.pyi and load on first use, so that
# the command line answers without importing TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
