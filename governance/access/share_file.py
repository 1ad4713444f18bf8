"""Lists the long requests that one web server is serving, in a file that its processes share."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

import orjson
from django.conf import settings

MAX_BYTES = 2**18

_lock = threading.Lock()


class Place(NamedTuple):
    """One request's claim on a share."""

    id: str
    pid: int
    kind: str
    tenant: str
    waits: bool


@contextmanager
def editing() -> Iterator[list[Place]]:
    """Yields the places, oldest first, and saves the list. Nobody else sees it meanwhile."""
    with _lock:
        file = _file(os.getpid()).fileno()
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            line = os.pread(file, MAX_BYTES, 0).partition(b"\n")[0]
            found = [Place(*each) for each in orjson.loads(line or b"[]")]
            alive = set(filter(_is_alive, {each.pid for each in found}))
            places = [each for each in found if each.pid in alive]
            yield places
            if places != found:
                os.pwrite(file, orjson.dumps(list(map(tuple, places))) + b"\n", 0)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


@cache
def _file(pid: int) -> BinaryIO:
    """Opens it for each process, since a lock belongs to the open file."""
    if not settings.WEB_FOLDER:
        return TemporaryFile()
    path = Path(settings.WEB_FOLDER, "places.json")
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
