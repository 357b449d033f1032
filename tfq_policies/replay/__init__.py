"""Replay buffers that compile under XLA."""
