"""The Reverb server: prioritized experience, the latest weights, and the actors' returns."""

import contextlib
import secrets
import tempfile
from collections.abc import Callable
from typing import Any

import reverb

from tfq_policies.config import Config
from tfq_policies.distributed import addresses, plan
from tfq_policies.errors import ConfigError

EXPERIENCE, WEIGHTS, EPISODES = "experience", "weights", "episodes"
IDENTITY = "identity_"
"""Begins the name of an empty table, which tells this server from a later one at the same address."""

# How many steps the actors may be ahead of the learner, or behind it.
_SLACK_STEPS = 256
_UNREAD_EPISODE_TOTALS = 10_000


def experience_table(config: Config) -> reverb.Table:
    """Returns a replay that makes actors or learner wait, so that each step gets the updates that `config` gives it."""
    if not config.updates_per_round:
        raise ConfigError("updates_per_round must be 1 or more with actors.")
    if config.replay_capacity < config.learning_starts:
        raise ConfigError("With actors, replay_capacity must be at least learning_starts.")
    samples_per_step = config.batch_size * config.updates_per_round / config.steps_per_round
    slack = max(samples_per_step, 1.0) * _SLACK_STEPS
    return reverb.Table(
        EXPERIENCE,
        sampler=reverb.selectors.Prioritized(config.priority_alpha),
        remover=reverb.selectors.Fifo(),
        max_size=config.replay_capacity,
        rate_limiter=reverb.rate_limiters.SampleToInsertRatio(samples_per_step, max(config.learning_starts, 1), slack),
    )


def describe(info: Any) -> dict[str, str]:
    """Returns the settings behind the `TableInfo` of a replay."""
    return {
        "replay_capacity": str(info.max_size),
        "priority_alpha": f"{info.sampler_options.prioritized.priority_exponent:g}",
        "learning_starts": str(info.rate_limiter_info.min_size_to_sample),
        "batch_size * updates_per_round / steps_per_round": f"{info.rate_limiter_info.samples_per_insert:g}",
    }


def _mailbox(name: str, size: int, times_read: int = 0) -> reverb.Table:
    """Returns a table that drops its oldest item rather than make a writer wait."""
    oldest = reverb.selectors.Fifo
    return reverb.Table(name, oldest(), oldest(), size, reverb.rate_limiters.MinSize(1), times_read)


def serve(
    config: Config,
    port: int,
    expose: bool,
    while_serving: Callable[[int], object],
    quietly: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext,
) -> None:
    """Serves on every interface until `while_serving(port)` returns. Port 0 stands for any that is free."""
    plan.require_consent_to_reverb(expose)
    tables = [
        experience_table(config),
        _mailbox(WEIGHTS, 1),
        _mailbox(EPISODES, _UNREAD_EPISODE_TOTALS, times_read=1),
        _mailbox(IDENTITY + secrets.token_hex(8), 1),
    ]
    with tempfile.TemporaryDirectory() as unused, quietly():  # Reverb insists on a folder for checkpoints.
        server = reverb.Server(tables, addresses.free_port(port), reverb.checkpointers.DefaultCheckpointer(unused))
    try:
        while_serving(server.port)
    finally:
        with quietly():
            server.stop()
