"""Settings, run folders, checkpoints, metrics and their migrations."""
