"""Decides which part this process plays, and starts it. This module does not import TensorFlow."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfq_policies.distributed import addresses, tf_config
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
        expose: Lets a server that has no authentication listen on every network interface.
        on_notice: Is given news of the other processes.

    The process joins the cluster in `TF_CONFIG`, if there is one.
    """

    def __init__(
        self,
        expose: bool = False,
        on_notice: Callable[[str], object] = print,
    ) -> None:
        self._on_notice = on_notice
        self._membership = tf_config.membership()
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
        folder = None if out is None or self.is_follower else RunFolder(out)
        config = resuming.choose_config(env, config, settings, folder, resume and not self.is_follower)
        self.connect()
        if self._membership:
            from tfq_policies.distributed import cluster, data_parallel

            return data_parallel.train(cluster.join(), env, config, folder, resume, on_report, self._on_notice)
        from tfq_policies.training import job

        return job.run(env, config, folder, resume, on_report)


def train(env: Source, *arguments: Any, expose: bool = False, **keywords: Any) -> Result | None:
    """Is `tfq_policies.train` with the arguments of `Plan` besides. It returns None on a worker that is not chief."""
    return Plan(expose).train(env, *arguments, **keywords)
