"""Checks and picks free ports on loopback."""

import random
import socket

from carbon.local.errors import StackError

LOOPBACK = "127.0.0.1"

# Below the range that the kernel lends to outgoing connections, so that a port stays free between
# being picked and being used, and while its server restarts.
_CANDIDATES = range(15_000, 32_000)


def require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except PermissionError:
        raise StackError(f"You may not listen on port {port}. Try --port 8000.") from None
    except OSError:
        raise StackError(
            f"Port {port} is already in use. Stop what listens there, or choose another port: "
            "`carbon up --port N`, or `make demo PORT=N`."
        ) from None


def free_ports(count: int) -> list[int]:
    ports = []
    for port in random.SystemRandom().sample(_CANDIDATES, 200):
        try:
            require_free(port)
        except StackError:
            continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise StackError(f"Found no free port on {LOOPBACK}.")
