"""Whole training jobs: the learner, its two loops and the run folder."""
