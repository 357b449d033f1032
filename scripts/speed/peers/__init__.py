"""The parts of scripts/benchmark.py: what is measured, how, and one runner a library."""
