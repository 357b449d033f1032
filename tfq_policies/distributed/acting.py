"""Keeps an actor supplied with weights, and the server with its experience."""

import contextlib
from collections.abc import Callable

from tfq_policies.config import Config
from tfq_policies.distributed import link, parts
from tfq_policies.distributed.actor import Actor, actor_config, epsilon_of
from tfq_policies.environments.lanes import Source, open_lanes
from tfq_policies.errors import ConfigError


def act(
    address: str,
    env: Source,
    config: Config,
    index: int = 0,
    actors: int = 1,
    epsilon: float | None = None,
    on_notice: Callable[[str], object] = print,
) -> int:
    """Plays for the server at `address` until its learner has finished, and returns the number of steps.

    An actor keeps nothing that the others need, so it may join or die at any time. By default, its epsilon
    follows from its `index` among `actors`.
    """
    epsilon = epsilon_of(index, actors) if epsilon is None else epsilon
    server = link.Link(address)
    notice, weights = server.latest()
    own = actor_config(config, index, actors, epsilon, notice.steps)
    with contextlib.closing(open_lanes(env, own.num_envs, own.seed)) as lanes:
        fit = link.fit(config, parts.describe_task(lanes.observation_spec, lanes.action_spec))
        link.require_same("the learner", notice.fit, fit)
        actor, seen, sending = Actor(own, lanes), None, None
        on_notice(f"Actor {index} joined at {notice.steps:,} steps, with epsilon {epsilon:.3g}.")
        while True:
            if seen != (seen := server.publications()):
                notice, weights = server.latest()
                if notice.is_finished:
                    return actor.steps
                if not actor.fits(weights):
                    raise ConfigError("This actor's network is not the learner's. Run the same code in both.")
                actor.load(weights)
            if sending is None or server.is_done(sending):
                sending = server.send(*actor.play())
