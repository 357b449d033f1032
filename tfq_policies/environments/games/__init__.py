"""Turn-based games, as batches of steps in which one network plays every seat."""
