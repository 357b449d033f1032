import os

from tfq_policies.cli import startup  # Selects Keras 2 before a test imports TF-Agents.

# A test compiles for far longer than it computes, and every core has a test of its own.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1")
os.environ["TFQ_POLICIES_CACHE"] = ""  # Tests leave nothing in the home folder.
startup.load_libraries()
