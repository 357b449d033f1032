"""Logged steps: reading them, checking them, and judging a policy by them."""
