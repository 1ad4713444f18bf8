"""Limits the requests of each principal, or else of each address, in a minute.

A process counts by itself, and adds to the broker's total only once in a hundredth of the limit.
So a request costs no round trip, and each process may let a caller overshoot by that much.
"""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from django.conf import settings
from redis import RedisError

from governance import jobs
from governance.models import Principal
from governance.refusals import RateLimited
from storage.messages import _

logger = logging.getLogger(__name__)

WINDOW_SECONDS = 60
REPORTS_IN_A_LIMIT = 100


@dataclass(slots=True)
class _Tally:
    known: int = 0  # This process's requests, and the others' as of its last report.
    unreported: int = 0


class Meter:
    """One process's count. Without the broker it refuses only what it has counted itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._window = 0
        self._tallies: dict[object, _Tally] = defaultdict(_Tally)
        self._broker_failed_in: int | None = None

    def count(self, principal: Principal) -> None:
        """Counts a request to either API."""
        self._count(principal.id, principal, settings.RATE_LIMIT)

    def count_page(self, person: Principal) -> None:
        self._count(f"console:{person.id}", person, settings.CONSOLE_RATE_LIMIT)

    def count_anonymous(self, address: str) -> None:
        self._count(address, address, settings.ANONYMOUS_RATE_LIMIT)

    def _count(self, key: object, caller: object, limit: int) -> None:
        if not limit:
            return
        window, elapsed = divmod(int(time.time()), WINDOW_SECONDS)
        with self._lock:
            if window != self._window:
                self._window = window
                self._tallies.clear()
            tally, batch = self._tallies[key], 0
            tally.known += 1
            tally.unreported += 1
            if tally.known <= limit and tally.unreported * REPORTS_IN_A_LIMIT >= limit:
                batch, tally.unreported = tally.unreported, 0
            known = tally.known
        if batch and (total := self._report(key, window, batch)):
            with self._lock:
                tally.known = max(tally.known, total + tally.unreported)
            known = max(known, total)
        if known > limit:
            wait = WINDOW_SECONDS - elapsed
            why = _("{principal} may make {limit} requests a minute. Try again in {wait} seconds.")
            raise RateLimited(
                why.format(principal=caller, limit=limit, wait=wait), retry_after=wait
            )

    def _report(self, caller: object, window: int, batch: int) -> int | None:
        if self._broker_failed_in == window:
            return None
        key = f"carbon:rate:{caller}:{window}"
        try:
            commands = jobs.broker().pipeline()
            commands.incrby(key, batch)
            commands.expire(key, 2 * WINDOW_SECONDS)
            return int(commands.execute()[0])
        except (RedisError, ValueError) as error:
            self._broker_failed_in = window
            logger.warning("For this minute, rates are counted in each process alone: %s", error)
            return None


meter = Meter()
