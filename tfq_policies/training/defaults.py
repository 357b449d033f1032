"""Resolves the settings that are "auto", once, at the start of a run."""

from tfq_policies.core.specs import Nest
from tfq_policies.runs.config import Config


def before_opening(config: Config, env: object) -> Config:
    """Resolves what is needed to open `env`."""
    return config


def for_task(config: Config, observation_spec: Nest, action_spec: Nest, num_envs: int) -> Config:
    """Resolves the rest, once the environments are open."""
    return config
