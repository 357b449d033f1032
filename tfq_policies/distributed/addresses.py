"""Where the servers listen, and whether the user has agreed to it. This module does not import TensorFlow."""

import ipaddress
import socket

import psutil

from tfq_policies.errors import ClusterError, ConfigError

LOOPBACK = "127.0.0.1"


def split(address: object) -> tuple[str, int]:
    """Returns the host and the port of `HOST:PORT`."""
    host, _, port = str(address).rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ConfigError(f"An address is written as HOST:PORT, but got {address!r}.")
    return host, int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").partition("%")[0]).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "ip6-localhost", "localhost.localdomain")


def outward_interfaces() -> list[str]:
    """Returns the network interfaces that have an address other than loopback."""
    return sorted(
        name
        for name, entries in psutil.net_if_addrs().items()
        if any(
            entry.family in (socket.AF_INET, socket.AF_INET6) and not is_loopback(entry.address) for entry in entries
        )
    )


def require_consent(server: str, risk: str, expose: bool) -> None:
    """Refuses to start a `server` that others could reach, unless the user chose to `expose` it."""
    if not expose and (interfaces := outward_interfaces()):
        raise ConfigError(
            f"{server} has no authentication and cannot be kept to loopback: whoever reaches this machine on "
            f"{', '.join(interfaces)} could {risk}. On a network that you trust, add --expose (expose=True in Python). "
            "Or run where there is only loopback, such as in the shell that this opens: "
            "unshare -rn sh -c 'ip link set lo up; exec sh'"
        )


def free_port(port: int = 0) -> int:
    """Returns `port`, or any port for 0, if nothing listens there. gRPC would share it with another server."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            raise ClusterError(f"Cannot listen on port {port}: {error.strerror}.") from None
        return probe.getsockname()[1]
