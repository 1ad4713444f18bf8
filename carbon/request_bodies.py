"""Reads a request's body so that its sender can neither cut it short unnoticed nor stall for ever.

granian ends a body whose sender has gone as if it were whole, so the bytes are counted. Its reads
have no time limit and cannot be interrupted, so a second thread makes them while the request's
own thread watches. A read that was given up ends when `carbon.wsgi` breaks the connection off.
"""

import mmap
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn
from wsgiref.types import WSGIEnvironment

from django.conf import settings
from django.core.exceptions import BadRequest

from governance.access import shares
from governance.access.lockouts import client_network
from governance.access.shares import Share
from governance.api.bodies import MAX_ONE_READ_BYTES, too_large_for_one_read
from governance.refusals import BodyStalled, Refusal
from storage.messages import _

# The key of `request.META` at which the reason for giving a body up is left.
REFUSAL = "carbon.refusal"

# More than this is not worth waiting for: the answer goes at once, and says `Connection: close`.
MAX_REMAINDER = 1024 * 1024
# A sender makes progress by sending this much. A body of one piece needs no place if it comes
# promptly, and where there is no place for it, it still has the grace to come in.
PIECE = 64 * 1024
PROMPT_SECONDS = 0.02
GRACE_SECONDS = 0.5
# A read of everything shows no progress, so it gets this many times as long.
WHOLE_READ_PATIENCE = 20
# Nor has it a size, so it is watched through the process's memory. It is copied twice as it ends.
WHOLE_READ_GROWTH = 4 * MAX_ONE_READ_BYTES
WATCH_SECONDS = 0.05

STALLED = _("The body stalled for {seconds} seconds, so nothing was done. Send it again.")

_readers = ThreadPoolExecutor(settings.SERVER_THREADS, "body")


class Body:
    """A request's `wsgi.input`."""

    def __init__(self, environ: WSGIEnvironment, length: int | None) -> None:
        self._environ, self._stream, self._unread = environ, environ["wsgi.input"], length
        # With `Expect: 100-continue`, the client sends nothing until the body is asked for.
        self._on_its_way = "HTTP_EXPECT" not in environ
        self._is_small = length is not None and length <= PIECE
        self._place: ExitStack | None = None
        self._progressed = 0.0
        self.is_stuck = False

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            chunk = self._receive(self._stream.read, whole=True)
        else:
            chunk = self._receive(partial(self._read_pieces, size))
        return self._count(chunk, is_last=size < 0 or len(chunk) < size)

    def readline(self, size: int = -1) -> bytes:
        line = self._receive(partial(self._stream.readline, size))
        return self._count(line, is_last=size != 0 and not line)

    def finish(self, *, may_wait: bool) -> bool:
        """Reads a short remainder. False if some of the body is left."""
        with suppress(BadRequest):
            if may_wait and self._on_its_way and self._unread and self._unread <= MAX_REMAINDER:
                self.read(self._unread)
        self.close()
        return self._unread == 0

    def close(self) -> None:
        if self._place:
            self._place.close()

    def _receive(self, read: Callable[[], bytes], *, whole: bool = False) -> bytes:
        if self.is_stuck or REFUSAL in self._environ:
            raise BadRequest("The body was given up.")
        if self._unread == 0:
            return b""
        if not self._is_small and (refusal := self._take_place()):
            self._give_up(refusal)
        self._progressed = time.monotonic()
        patience, before = (WHOLE_READ_PATIENCE, _resident_bytes()) if whole else (1, 0)
        reading = _readers.submit(read)
        with suppress(TimeoutError):
            return reading.result(PROMPT_SECONDS)
        self.is_stuck = True
        refusal = self._take_place()
        shares.release_connections()
        seconds = GRACE_SECONDS if refusal else settings.STALL_SECONDS * patience
        while not wait([reading], WATCH_SECONDS).done:
            if whole and _resident_bytes() > before + WHOLE_READ_GROWTH:
                self._give_up(too_large_for_one_read())
            if time.monotonic() >= self._progressed + seconds:
                self._give_up(refusal or BodyStalled(STALLED.format(seconds=seconds)))
        self.is_stuck = False
        return reading.result()

    def _read_pieces(self, size: int) -> bytes:
        pieces = []
        while size and (piece := self._stream.read(min(size, PIECE))):
            pieces.append(piece)
            size -= len(piece)
            self._progressed = time.monotonic()
        return b"".join(pieces)

    def _take_place(self) -> Refusal | None:
        if self._place:
            return None
        if caller := self._environ.get(shares.CALLER):
            share, whose = Share.BODY, str(shares.tenant_of(caller))
        else:
            share, whose = Share.ANONYMOUS_BODY, client_network(self._environ)
        held = ExitStack()
        try:
            held.enter_context(shares.place(share, whose, wait=not self._is_small))
        except Refusal as refusal:
            return refusal
        self._place = held
        return None

    def _give_up(self, refusal: Refusal) -> NoReturn:
        self._environ[REFUSAL] = refusal
        raise BadRequest(refusal.detail)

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
        if self._unread == 0:
            self.close()
        return chunk


def _resident_bytes() -> int:
    """The memory that this process uses. Only Linux says; elsewhere it is 0."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0
