"""Compilation, and every trick for speed."""
