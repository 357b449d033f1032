import os

from tfq_policies.cli import startup  # Selects Keras 2 before a test imports TF-Agents.

# A test compiles for far longer than it computes, so LLVM's optimisations would only cost time.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ["TFQ_POLICIES_CACHE"] = ""  # Tests leave nothing in the home folder.
startup.load_libraries()
