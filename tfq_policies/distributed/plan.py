"""Decides which part this process plays, and starts it. This module does not import TensorFlow."""

import contextlib
import importlib.util
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfq_policies.distributed import addresses, tf_config
from tfq_policies.errors import ConfigError, MissingLibrary
from tfq_policies.runs import resuming
from tfq_policies.runs.config import Config
from tfq_policies.runs.metrics import Report
from tfq_policies.runs.run_folder import RunFolder

if TYPE_CHECKING:
    from tfq_policies.environments.sources import Source
    from tfq_policies.training.job import Result


class Plan:
    """How a run is spread over processes. Making one checks everything that needs no TensorFlow.

    Args:
        actors: So many processes step the environments, and this one learns.
        address: Places the actors on the Ray cluster at this `HOST:PORT`, rather than on a private one.
        expose: Lets TensorFlow's server, which has no authentication, listen on every network interface.
        on_notice: Is given news of the other processes.

    Without actors, the process joins the cluster in `TF_CONFIG`, if there is one.
    """

    def __init__(
        self,
        actors: int = 0,
        address: str | None = None,
        expose: bool = False,
        on_notice: Callable[[str], object] = print,
    ) -> None:
        self._actors, self._address, self._on_notice = actors, address, on_notice
        self._membership = tf_config.membership()
        if type(actors) is not int or actors < 0:
            raise ConfigError(f"actors must be a whole number, 0 or more, but is {actors!r}.")
        if actors and self._membership:
            raise ConfigError("Give either --actors or a cluster in TF_CONFIG, but not both.")
        if address and not actors:
            raise ConfigError("--address says where the actors run. Say how many there are, with --actors.")
        if address and address != "auto":
            addresses.split(address)
        if actors and not importlib.util.find_spec("ray"):
            raise MissingLibrary("Actors need Ray. Install tfq-policies with its extra [ray], or run: pip install ray")
        if self._membership:
            # To name another machine is to ask for the network.
            is_chosen = expose or self._membership.spans_machines
            addresses.require_consent("TensorFlow's server", "run code as you", is_chosen)

    @property
    def is_follower(self) -> bool:
        """Whether this is a worker other than the chief. It takes the chief's settings, and writes nothing."""
        return self._membership is not None and self._membership.rank > 0

    def connect(self) -> None:
        """Waits for the other workers, if any. It must come before TensorFlow's first operation."""
        if self._membership:
            from tfq_policies.distributed import cluster

            if not cluster.has_joined():
                port = addresses.split(self._membership.addresses[self._membership.rank])[1]
                self._on_notice(f"Waiting for the other workers, on port {port} of every network interface.")
                addresses.free_port(port)
            cluster.join()

    def train(
        self,
        env: Source,
        config: Config | str | os.PathLike[str] | None = None,
        out: str | os.PathLike[str] | None = None,
        *,
        resume: bool = False,
        on_report: Callable[[Report], object] | None = None,
        **settings: Any,
    ) -> Result | None:
        """Is `tfq_policies.train`, but returns None on a follower."""
        options = {"callback": settings.pop("callback", None)}
        folder = None if out is None or self.is_follower else RunFolder(out)
        config = resuming.choose_config(env, config, settings, folder, resume and not self.is_follower)
        self.connect()
        if self._membership:
            from tfq_policies.distributed import cluster, data_parallel

            return data_parallel.train(
                cluster.join(), env, config, folder, resume, on_report, self._on_notice, **options
            )
        from tfq_policies.training import job

        if not self._actors:
            return job.run(env, config, folder, resume, on_report, **options)
        from tfq_policies.distributed.central_learner import ActorTask

        with contextlib.ExitStack() as stack:
            task = ActorTask(env, config, stack, self._actors, self._address, self._on_notice)
            return job.run_task(task, folder, resume, on_report, **options)


def train(
    env: Source, *arguments: Any, actors: int = 0, address: str | None = None, expose: bool = False, **keywords: Any
) -> Result | None:
    """Is `tfq_policies.train` with the arguments of `Plan` besides. It returns None on a worker that is not chief."""
    return Plan(actors, address, expose).train(env, *arguments, **keywords)
