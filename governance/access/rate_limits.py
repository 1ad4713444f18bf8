"""Limits each principal's requests in a minute, over all web processes.

A process counts by itself, and adds to the broker's total only once in a hundredth of the limit.
So a request costs no round trip, and each process may let a principal overshoot by that much.
"""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from uuid import UUID

from django.conf import settings
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from governance.models import Principal
from governance.refusals import RateLimited
from storage.messages import _

logger = logging.getLogger(__name__)

WINDOW_SECONDS = 60
REPORTS_IN_A_LIMIT = 100
TIMEOUT_SECONDS = 0.5


@dataclass(slots=True)
class _Tally:
    known: int = 0  # This process's requests, and the others' as of its last report.
    unreported: int = 0


class Meter:
    """One process's count. Without the broker it refuses only what it has counted itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._window = 0
        self._tallies: dict[UUID, _Tally] = defaultdict(_Tally)
        self._broker_failed_in: int | None = None

    def count(self, principal: Principal) -> None:
        if not (limit := settings.RATE_LIMIT):
            return
        window, elapsed = divmod(int(time.time()), WINDOW_SECONDS)
        with self._lock:
            if window != self._window:
                self._window = window
                self._tallies.clear()
            tally, batch = self._tallies[principal.id], 0
            tally.known += 1
            tally.unreported += 1
            if tally.known <= limit and tally.unreported * REPORTS_IN_A_LIMIT >= limit:
                batch, tally.unreported = tally.unreported, 0
            known = tally.known
        if batch and (total := self._report(principal, window, batch)):
            with self._lock:
                tally.known = max(tally.known, total + tally.unreported)
            known = max(known, total)
        if known > limit:
            wait = WINDOW_SECONDS - elapsed
            why = _("{principal} may make {limit} requests a minute. Try again in {wait} seconds.")
            raise RateLimited(
                why.format(principal=principal, limit=limit, wait=wait), retry_after=wait
            )

    def _report(self, principal: Principal, window: int, batch: int) -> int | None:
        if self._broker_failed_in == window:
            return None
        key = f"carbon:rate:{principal.id}:{window}"
        try:
            commands = _broker(settings.CELERY_BROKER_URL).pipeline()
            commands.incrby(key, batch)
            commands.expire(key, 2 * WINDOW_SECONDS)
            return int(commands.execute()[0])
        except (RedisError, ValueError) as error:
            self._broker_failed_in = window
            logger.warning("For this minute, rates are counted in each process alone: %s", error)
            return None


@cache
def _broker(url: str) -> Redis:
    return Redis.from_url(
        url,
        socket_connect_timeout=TIMEOUT_SECONDS,
        socket_timeout=TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 0),
    )


meter = Meter()
