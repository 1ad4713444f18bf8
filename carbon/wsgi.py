"""The WSGI application. It fills the gaps in how granian treats slow and careless clients.

granian hangs up, unannounced, on a connection whose body was left unread. The client has by then
put that connection back in its pool, so a refusal would make its next request fail. It also waits
for ever for a sender that stalls, and for a reader that pauses.
"""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import pyarrow as pa
from django.conf import settings
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "carbon.settings")
logging.captureWarnings(True)
# A short request needs the interpreter many times, and would wait 5 ms for a busy thread at each.
sys.setswitchinterval(0.001)
django = get_wsgi_application()

from carbon.request_bodies import Body  # noqa: E402
from governance.access import shares  # noqa: E402

PIECE = 256 * 1024
FLUSH_SECONDS = 0.2


class BrokenOff(Exception):
    """Raised in an answer, which is the only way to make granian close a connection at once."""


logging.getLogger("_granian.utils").addFilter(lambda line: "BrokenOff" not in line.getMessage())


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    _limit_pauses(environ["SERVER_PORT"])
    if (length := _length(environ)) == 0:
        return _paced(django(environ, start_response))
    body = environ["wsgi.input"] = Body(environ, length)

    def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
        # An answer with no content cannot be broken off.
        has_content = environ["REQUEST_METHOD"] != "HEAD" and status[:3] not in ("204", "304")
        if not body.finish(may_wait=has_content):
            headers = [*headers, ("Connection", "close")]
        if body.is_stuck:
            headers = [each for each in headers if each[0] != "Content-Length"]
        return start_response(status, headers, *error)

    with closing(body):
        response = django(environ, start)
    return _broken_off(response) if body.is_stuck else _paced(response)


def _length(environ: WSGIEnvironment) -> int | None:
    declared = environ.get("CONTENT_LENGTH") or "0"
    chunked = "HTTP_TRANSFER_ENCODING" in environ
    return int(declared) if declared.isdecimal() and not chunked else None


def _paced(response: Any) -> Iterable[bytes]:
    """Makes a long request keep its place, and no connection, until its answer has been read."""
    taken = shares.taken()
    if not response.streaming and not (taken and len(response.content) > PIECE):
        with closing(response):
            return [response.content]  # granian sends a list in one step, and all else in several.
    if not response.streaming or shares.Share.DOWNLOAD in taken:
        shares.release_connections()
    return _in_pieces(response)


def _in_pieces(response: Any) -> Iterator[bytes]:
    """granian takes five chunks ahead of the reader, however large, and then counts them sent."""
    try:
        for chunk in response:
            for start in range(0, len(chunk), PIECE):
                yield chunk[start : start + PIECE]
    finally:
        response.close()
        if response.streaming:
            # The response is in a cycle, which would keep the rows that were read ahead for long.
            response.streaming_content = ()
            pa.default_memory_pool().release_unused()


def _broken_off(response: Any) -> Iterator[bytes]:
    with closing(response):
        content = b"" if response.streaming else response.content
    yield content
    time.sleep(FLUSH_SECONDS)
    raise BrokenOff


@cache
def _limit_pauses(port: str) -> None:
    """Has Linux end each connection whose reader takes nothing for `STALL_SECONDS`.

    granian has no option for it, so it is set on the listening socket, which passes it on. The
    second time is for connections that were still waiting to be accepted.
    """
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        _set_user_timeout(int(port))
        threading.Timer(1, _set_user_timeout, [int(port)]).start()


def _set_user_timeout(port: int) -> None:
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            sock = socket.socket(fileno=int(descriptor.name))
            try:
                if sock.family != socket.AF_UNIX and sock.getsockname()[1] == port:
                    milliseconds = settings.STALL_SECONDS * 1000
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
            finally:
                sock.detach()
