"""Forks warm sandboxes. Each web process keeps one parent for them, which ends when it does."""

import os
import socket
import subprocess
import sys
import threading
from functools import cache

_lock = threading.Lock()


def hand_over(sockets: list[socket.socket]) -> None:
    """Passes these sockets to the next sandbox, and starts another parent if that has died."""
    descriptors = [each.fileno() for each in sockets]
    with _lock:
        try:
            socket.send_fds(_parent(os.getpid())[0], [b"+"], descriptors)
        except OSError:
            control, process = _parent(os.getpid())
            control.close()
            process.wait()
            _parent.cache_clear()
            socket.send_fds(_parent(os.getpid())[0], [b"+"], descriptors)


@cache
def _parent(pid: int) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair()
    with theirs:
        return ours, subprocess.Popen(
            [sys.executable, "-B", "-P", "-m", "governance.sql.duck.sandbox"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            env={
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "HOME": os.devnull,
                "TZ": "UTC",
                # Arrow's own allocator reserves more at once than the limit on memory allows.
                "ARROW_DEFAULT_MEMORY_POOL": "system",
            },
        )
