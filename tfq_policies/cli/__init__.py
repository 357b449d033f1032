"""The `tfq-policies` command: arguments, progress, plots and recordings."""
