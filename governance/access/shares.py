"""Gives each tenant a share of a web server's room for long requests.

There is one rule: a tenant may take a place while it holds fewer than are free. So one tenant gets
half of the room, a second gets half of the rest, and a newcomer finds a place. A request past the
share waits briefly, holding no database connection, and is then refused.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import Any, cast
from uuid import UUID, uuid4

from django.conf import settings
from django.core.signals import request_finished, request_started
from django.db import connection, connections
from django.dispatch import receiver

from governance.access import share_file
from governance.access.pacing import pacer, thread_seconds
from governance.access.reach import grants_of
from governance.access.share_file import Place
from governance.models import Principal, compiled
from governance.refusals import Busy, OverShare, Refusal
from storage.messages import _
from storage.prepared import fetch_row

# The key of `request.META` at which authentication leaves the principal.
CALLER = "carbon.caller"

MAX_BODIES = 32
MAX_ANONYMOUS_BODIES = 16
MAX_WAITING = 256
# While its line moves, a request waits up to this many times as long.
PATIENCE = 6
POLL_SECONDS = 0.02


class Share(StrEnum):
    QUERY = "query"
    WORK = "work"  # pages, aggregates and writes of rows; uploads; creating and dropping
    DOWNLOAD = "download"
    BODY = "body"  # while it arrives
    ANONYMOUS_BODY = "anonymous-body"


# Most work is short, so a queue for it moves.
WAIT_SECONDS = {Share.QUERY: 2, Share.WORK: 10, Share.DOWNLOAD: 2, Share.BODY: 2}
HOLD_A_CONNECTION = (Share.QUERY, Share.WORK)

OVER_SHARE = {
    Share.QUERY: _("This tenant runs as many queries as it may. Cancel one, or try again."),
    Share.WORK: _("This tenant has as many long requests under way as it may. Try again."),
    Share.DOWNLOAD: _("This tenant has as many downloads open as it may. Close one, or try again."),
    Share.BODY: _("This tenant is sending as many bodies as it may. Finish one, or try again."),
    Share.ANONYMOUS_BODY: _("This address is sending as many bodies as it may. Try again."),
}


class _Request(threading.local):
    def __init__(self) -> None:
        self.held, self.shares = ExitStack(), set[Share]()
        self.tenant = ""  # Short requests all count as one.


_request = _Request()
_changed = threading.Condition()
_waiting = Counter[str]()
_lines: dict[tuple[Share, str], threading.Lock] = {}


def take(share: Share, tenant: object) -> None:
    """Holds a place until this thread's request has been answered to its last byte."""
    _request.tenant = str(tenant)
    _request.held.enter_context(place(share, tenant))
    _request.shares.add(share)


def taken() -> set[Share]:
    return _request.shares


@receiver(request_finished)
def _finish(**details: Any) -> None:
    pacer.served(_request.tenant)
    _give_back()


@receiver(request_started)
def _give_back(**details: Any) -> None:
    _request.tenant = ""
    if _request.shares:
        _request.shares.clear()
        _request.held.close()


@contextmanager
def place(share: Share, tenant: object, *, wait: bool = True) -> Iterator[None]:
    """Holds one of the tenant's places. Raises OverShare, or Busy if others hold them all."""
    wanted = Place(uuid4().hex, os.getpid(), share, str(tenant), waits=True)
    seconds = WAIT_SECONDS.get(share, 0) if wait else 0
    try:
        # Not ahead of those that are waiting already.
        is_behind = seconds and (share, wanted.tenant) in _lines
        if is_behind or not _claim(wanted, may_pause=seconds > 0):
            _wait_in_line(wanted, seconds)
        began = thread_seconds()
        yield
        if share == Share.WORK:
            pacer.served(wanted.tenant, thread_seconds() - began)
    finally:
        _leave(wanted)


_TENANTS = "SELECT {named}, ARRAY{own}".format(
    named=compiled.subquery(compiled.dataset_at("%%(dataset)s").values("project__workspace")),
    own=compiled.subquery(
        grants_of(compiled.outer("%%(principal)s")).values("workspace").distinct()
    ),
)


def tenant_of(principal: Principal, dataset_id: UUID | None = None) -> UUID:
    """Whose share a request uses: the dataset's tenant's, or else the caller's own tenant's.

    A person with a role has no tenant, and is a share of their own.
    """
    row = fetch_row(_TENANTS, {"principal": principal.id, "dataset": dataset_id})
    named, own = row or (None, [])
    if named and (principal.role or named in own):
        return cast(UUID, named)
    return min(own) if own and not principal.role else principal.id


def release_connections() -> None:
    """Gives this thread's connections back to their pools, before it waits for long."""
    if not connection.in_atomic_block:
        connections.close_all()


def _claim(wanted: Place, *, may_pause: bool) -> bool:
    """Takes the place, or else leaves it listed as waiting."""
    with share_file.editing() as listed:
        if wanted not in listed:
            listed.append(wanted)
        if may_pause and wanted.kind == Share.WORK and _is_too_soon(wanted, listed):
            return False
        position = listed.index(wanted)
        for size, rivals in _rooms(wanted, listed, position):
            if sum(each.tenant == wanted.tenant for each in rivals) >= size - len(rivals):
                return False
        listed[position] = wanted._replace(waits=False)
    if wanted.kind == Share.WORK:
        pacer.started(wanted.tenant)
    return True


def _is_too_soon(wanted: Place, listed: list[Place]) -> bool:
    """A client that sends one request at a time is never made to pause."""
    for each in listed:  # Only the list shows whom the other processes are serving.
        if each.kind in HOLD_A_CONNECTION and each.tenant != wanted.tenant:
            pacer.served(each.tenant)
    own = [each for each in listed if (each.kind, each.tenant) == (wanted.kind, wanted.tenant)]
    is_running = any(each.pid == wanted.pid and not each.waits for each in own)
    is_one_of_many = max(len(own), _waiting[wanted.tenant]) > 1
    return is_one_of_many and pacer.pause(wanted.tenant, is_running=is_running) > 0


def _rooms(wanted: Place, listed: list[Place], position: int) -> Iterator[tuple[int, list[Place]]]:
    """Gives the size of each room that the request needs a place in, and who is there."""
    share, pools = Share(wanted.kind), settings.DATABASE_POOLS
    held = [each for each in listed if not each.waits]
    here = [each for each in held if each.pid == wanted.pid]
    if share in HOLD_A_CONNECTION:
        yield pools.for_long_requests, [each for each in here if each.kind in HOLD_A_CONNECTION]
    if share == Share.DOWNLOAD:
        yield pools.for_long_reads, [each for each in here if each.kind == share]
    in_server = {
        Share.QUERY: settings.SQL_AT_ONCE,
        Share.DOWNLOAD: settings.DOWNLOADS_AT_ONCE,
        Share.BODY: MAX_BODIES,
        Share.ANONYMOUS_BODY: MAX_ANONYMOUS_BODIES,
    }
    if share in in_server:
        # The tenant's requests that wait in other processes go first.
        ahead = [each for each in listed[:position] if each.waits and each.tenant == wanted.tenant]
        yield in_server[share], [each for each in held + ahead if each.kind == share]


def _wait_in_line(wanted: Place, seconds: float) -> None:
    """Only the first of a tenant's line looks for a place, so a long line costs nothing."""
    began = time.monotonic()

    def seconds_left() -> float:
        moved = pacer.started_at(wanted.tenant) if wanted.kind == Share.WORK else began
        return min(max(began, moved) + seconds, began + PATIENCE * seconds) - time.monotonic()

    with _changed:
        if not seconds or _waiting[wanted.tenant] >= MAX_WAITING - _waiting.total():
            raise _refusal(wanted)
        _waiting[wanted.tenant] += 1
        line = _lines.setdefault((Share(wanted.kind), wanted.tenant), threading.Lock())
    with ExitStack() as waiting:
        waiting.callback(_stop_waiting, wanted.tenant)
        release_connections()
        while not line.acquire(timeout=max(seconds_left(), 0)):
            if seconds_left() <= 0:
                raise _refusal(wanted)
        waiting.callback(line.release)
        # A pause never makes a request late.
        while not _claim(wanted, may_pause=seconds_left() > 1):
            if seconds_left() < 0:
                raise _refusal(wanted)
            with _changed:
                _changed.wait(POLL_SECONDS)  # Another process cannot tell this one.


def _stop_waiting(tenant: str) -> None:
    with _changed:
        _waiting[tenant] -= 1
        if not _waiting[tenant]:
            del _waiting[tenant]
            for share in Share:
                _lines.pop((share, tenant), None)


def _leave(wanted: Place) -> None:
    with share_file.editing() as listed:
        listed[:] = [each for each in listed if each.id != wanted.id]
    with _changed:
        _changed.notify_all()


def _refusal(wanted: Place) -> Refusal:
    share, retry_after = Share(wanted.kind), pacer.retry_after(wanted.tenant)
    alike = HOLD_A_CONNECTION if share in HOLD_A_CONNECTION else (share,)
    with share_file.editing() as listed:
        holders = {each.tenant for each in listed if each.kind in alike and not each.waits}
    if wanted.tenant in holders or not holders:
        return OverShare(OVER_SHARE[share], retry_after=retry_after)
    why = _("Carbon has no room for another long request just now. Try again.")
    return Busy(why, retry_after=retry_after)
