"""The WSGI application. It counts a request's body as it is read, for two gaps in granian.

The server ends a body whose sender has gone as if it were whole, so reading a short one raises.

It hangs up, unannounced, on a connection whose body was left unread. The client has by then put
that connection back in its pool, so a refusal would make its next request fail.
"""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from wsgiref.types import InputStream, StartResponse, WSGIApplication, WSGIEnvironment

from django.core.exceptions import BadRequest
from django.core.wsgi import get_wsgi_application

# More than this is not worth waiting for: the answer goes at once, and says `Connection: close`.
MAX_REMAINDER = 1024 * 1024


class _Body:
    """A request's body, which counts what is read of it."""

    def __init__(self, stream: InputStream, length: int | None, *, on_its_way: bool) -> None:
        self._stream, self._unread, self._on_its_way = stream, length, on_its_way

    def read(self, size: int = -1) -> bytes:
        chunk = self._stream.read(size) if size >= 0 else self._stream.read()
        return self._count(chunk, is_last=size < 0 or len(chunk) < size)

    def readline(self, size: int = -1) -> bytes:
        line = self._stream.readline(size)
        return self._count(line, is_last=size != 0 and not line)

    def finish(self) -> bool:
        """Reads a short remainder. False if some of the body is left."""
        with suppress(BadRequest):
            if self._on_its_way and self._unread and self._unread <= MAX_REMAINDER:
                self.read(self._unread)
        return self._unread == 0

    def _count(self, chunk: bytes, *, is_last: bool) -> bytes:
        self._on_its_way = True
        if self._unread is None:
            self._unread = 0 if is_last else None
        elif self._unread:
            self._unread = max(0, self._unread - len(chunk))
        if is_last and self._unread:
            # Not an OSError: after one, Django's CSRF check lets the view see an empty form.
            raise BadRequest(
                f"The body ended {self._unread} bytes before its Content-Length, "
                "so nothing was done. Send it again."
            )
        return chunk


def keep_alive(application: WSGIApplication) -> WSGIApplication:
    def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        length = _length(environ)
        if length == 0:
            return application(environ, start_response)
        # With `Expect: 100-continue`, the client sends nothing until the body is asked for.
        body = _Body(environ["wsgi.input"], length, on_its_way="HTTP_EXPECT" not in environ)
        environ["wsgi.input"] = body

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            closing = [] if body.finish() else [("Connection", "close")]
            return start_response(status, headers + closing, *error)

        return application(environ, start)

    return serve


def _length(environ: WSGIEnvironment) -> int | None:
    declared = environ.get("CONTENT_LENGTH") or "0"
    chunked = "HTTP_TRANSFER_ENCODING" in environ
    return int(declared) if declared.isdecimal() and not chunked else None


os.environ.setdefault("DJANGO_SETTINGS_MODULE", "carbon.settings")
logging.captureWarnings(True)

application = keep_alive(get_wsgi_application())
