"""The commands that start a Reverb server or an actor alone. Only running one imports the distributed code."""

import os
import sys
import threading
from typing import Annotated

from typer import Option

from tfq_policies import settings
from tfq_policies.cli import startup
from tfq_policies.cli.options import Assignments, ConfigFile, EnvId, Expose
from tfq_policies.config import Config
from tfq_policies.errors import ConfigError
from tfq_policies.training import resuming

# For the children of `train --actors`, which must not outlive it.
EndWithInput = Annotated[bool, Option("--end-with-input", hidden=True)]


def _prepare(env: EnvId, config: ConfigFile, assignments: Assignments, end_with_input: bool) -> Config:
    def end() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        os._exit(1)

    if end_with_input:
        threading.Thread(target=end, daemon=True).start()
    chosen = resuming.choose_config(env, config, dict(map(settings.parse_assignment, assignments or ())))
    startup.load_libraries()
    return chosen


def serve(
    env: EnvId,
    config: ConfigFile = None,
    assignments: Assignments = None,
    port: Annotated[int, Option(min=0, max=65_535, metavar="N", help="By default, any that is free.")] = 0,
    expose: Expose = False,
    end_with_input: EndWithInput = False,
) -> None:
    """Hold the replay and the weights for actors and a learner (train --server), until stopped."""
    from tfq_policies.distributed import plan

    plan.require_reverb()
    plan.require_consent_to_reverb(expose)
    chosen = _prepare(env, config, assignments, end_with_input)
    from tfq_policies.distributed import server

    def while_serving(port: int) -> None:
        print(f"Serving {env} on port {port} of every network interface.", flush=True)
        threading.Event().wait()

    server.serve(chosen, port, expose, while_serving, startup.held_back_stderr)


def act(
    env: EnvId,
    server: Annotated[str, Option(metavar="HOST:PORT", help="The server's address.")],
    config: ConfigFile = None,
    assignments: Assignments = None,
    index: Annotated[int, Option(min=0, metavar="I", help="This actor's number, which picks its seed.")] = 0,
    actors: Annotated[int, Option(min=1, metavar="N", help="How many actors there are.")] = 1,
    epsilon: Annotated[
        float | None,
        Option(min=0, max=1, metavar="E", help="By default from 0.4 for the first to 0.4**8 for the last."),
    ] = None,
    end_with_input: EndWithInput = False,
) -> None:
    """Play with the learner's latest weights and send the experience to a server, until the learner has finished."""
    from tfq_policies.distributed import addresses, plan

    plan.require_reverb()
    addresses.split(server)
    if index >= actors:
        raise ConfigError(f"--index is {index}, so --actors must be at least {index + 1}.")
    chosen = _prepare(env, config, assignments, end_with_input)
    from tfq_policies.distributed import acting

    startup.allow_local_modules()
    print(f"Waiting for the server at {server}, and for its learner.", flush=True)
    steps = acting.act(server, env, chosen, index, actors, epsilon, lambda notice: print(notice, flush=True))
    print(f"The learner has finished. Actor {index} took {steps:,} steps.")
