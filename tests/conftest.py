import tfq_policies  # noqa: F401  Selects Keras 2 before a test imports TF-Agents.
