"""Reads the cluster that `TF_CONFIG` describes. This module does not import TensorFlow."""

import os
from typing import NamedTuple

import msgspec

from tfq_policies.distributed import addresses
from tfq_policies.errors import ConfigError

_JOBS = ("chief", "worker")


class _Task(msgspec.Struct):
    type: str = "worker"
    index: int = 0


class _TfConfig(msgspec.Struct):
    cluster: dict[str, list[str]] = {}
    task: _Task = msgspec.field(default_factory=_Task)


class Membership(NamedTuple):
    """The address of each worker, the chief's first, and this one's `rank` among them."""

    addresses: list[str]
    rank: int

    @property
    def spans_machines(self) -> bool:
        return not all(addresses.is_loopback(addresses.split(address)[0]) for address in self.addresses)


def membership() -> Membership | None:
    """Returns this process's place in the cluster, or None if it is alone."""
    try:
        given = msgspec.json.decode(os.environ.get("TF_CONFIG") or "{}", type=_TfConfig, strict=False)
    except msgspec.DecodeError as error:
        raise ConfigError(f"TF_CONFIG does not describe a cluster: {error}.") from None
    if others := [job for job, tasks in given.cluster.items() if job not in _JOBS and tasks]:
        raise ConfigError(f"TF_CONFIG may list a chief and workers, but also lists {', '.join(others)}.")
    if len(given.cluster.get("chief", ())) > 1:
        raise ConfigError("TF_CONFIG lists more than one chief.")
    tasks = {(job, index): address for job in _JOBS for index, address in enumerate(given.cluster.get(job, ()))}
    own = (given.task.type, given.task.index)
    if tasks and own not in tasks:
        raise ConfigError(f"The task in TF_CONFIG is {own[0]} {own[1]}, which its cluster does not list.")
    if len(set(map(addresses.split, tasks.values()))) < len(tasks):
        raise ConfigError("TF_CONFIG lists the same address twice.")
    return Membership(list(tasks.values()), list(tasks).index(own)) if len(tasks) > 1 else None
