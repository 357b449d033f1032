"""Environments written as pure tensor functions, which run inside the compiled training loop."""
