"""Opens the sockets that --host and --port name."""

import contextlib
import socket
from collections.abc import Sequence
from pathlib import Path

from slotwise.server.errors import StartupError

_BACKLOG = 2048


def open_sockets(hosts: Sequence[str], port: int) -> list[socket.socket]:
    sockets = []
    for host in hosts or ["127.0.0.1"]:
        is_path = host.endswith(".sock")
        try:
            sockets.append(_open_path(host) if is_path else _open_port(host.strip("[]"), port, len(hosts) == 1))
        except (OSError, UnicodeError) as error:
            reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            raise StartupError(f"cannot listen on {host if is_path else f'{host}:{port}'}: {reason}") from None
        if not is_path:
            port = sockets[-1].getsockname()[1]  # with port 0, the first address chooses for all
    return sockets


def _open_port(host: str, port: int, alone: bool) -> socket.socket:
    # IPv4 first, as that is where clients look for "localhost".
    family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0])
    return socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::" and alone)


def drop_unresponsive_after(listener: socket.socket, seconds: int) -> None:
    """Closing a connection waits for its unsent data, so the kernel has to end one that is never read."""
    if listener.family != socket.AF_UNIX and hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(1000 * seconds, 2**31 - 1))


def _open_path(path: str) -> socket.socket:
    if Path(path).is_socket():
        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(FileNotFoundError):
            if probe.connect_ex(path) != 0:  # left behind by a server that has gone
                Path(path).unlink()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(_BACKLOG)
    return listener


def address_of(listener: socket.socket, scheme: str) -> str:
    name = listener.getsockname()
    if isinstance(name, str):
        return name
    return f"{scheme}://[{name[0]}]:{name[1]}" if ":" in name[0] else f"{scheme}://{name[0]}:{name[1]}"
