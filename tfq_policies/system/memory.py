"""Refuses at once what would not fit in memory."""

from pathlib import Path

import psutil

from tfq_policies.errors import ConfigError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available() -> int:
    """Returns how many more bytes this process can use."""
    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).exists()]
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(limit) - used for limit in limits if limit.isdigit())])


def require(size: int, what: str, cure: str) -> None:
    """Raises a `ConfigError` if `what` needs more bytes than there are."""
    if size > (room := available()):
        raise ConfigError(f"{what} needs {size / 1e9:,.1f} GB of memory, but {room / 1e9:,.1f} GB is free. {cure}")
