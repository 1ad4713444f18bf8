"""Spaces out a busy tenant's requests in one web process, whose threads share one interpreter."""

import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# While others are being served, a tenant's queue gets this part of the process's time.
CPU_SHARE = 1 / 3
OTHERS_WITHIN_SECONDS = 1
MAX_COST_SECONDS = 0.1
# Where the CPU is short, requests last longer than they cost. So each runs alone for this long.
ALONE_SECONDS = 0.5
# Refusing has a cost too, so each refusal asks the next to stay away this much longer.
RETRY_STEP_SECONDS = 1
MAX_RETRY_SECONDS = 60
MAX_REMEMBERED = 1000


def thread_seconds() -> float:
    """Counts the time that this thread has run, and on Linux has waited for a core.

    So a request costs more, and its tenant pauses longer, while the machine has no core to spare.
    """
    waited = 0
    with suppress(OSError):
        waited = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1])
    return time.thread_time() + waited / 1e9


@dataclass
class _Tenant:
    served_at: float = -math.inf
    started_at: float = -math.inf
    cost: float = 0
    retries_until: float = 0


class Pacer:
    """Takes no lock: a lost update only makes one pause longer or shorter."""

    def __init__(self) -> None:
        self._tenants: dict[str, _Tenant] = {}

    def started(self, tenant: str) -> None:
        self._of(tenant).started_at = time.monotonic()

    def started_at(self, tenant: str) -> float:
        return self._of(tenant).started_at

    def served(self, tenant: str, cost_seconds: float | None = None) -> None:
        record = self._of(tenant)
        record.served_at = time.monotonic()
        if cost_seconds is not None:
            record.cost = min(cost_seconds, MAX_COST_SECONDS)

    def pause(self, tenant: str, *, is_running: bool = False) -> float:
        """How long the tenant's next queued request should wait, by what its last one cost."""
        own, now = self._of(tenant), time.monotonic()
        others = (each for each in list(self._tenants.values()) if each is not own)
        if any(each.served_at > now - OTHERS_WITHIN_SECONDS for each in others):
            gap = max(own.cost / CPU_SHARE, ALONE_SECONDS if is_running else 0)
            return max(own.started_at + gap - now, 0)
        return 0

    def retry_after(self, tenant: str) -> int:
        """Grows with the tenant's refusals, and varies so that they do not come back together."""
        own, now = self._of(tenant), time.monotonic()
        longest = min(max(own.retries_until - now, 0) + RETRY_STEP_SECONDS, MAX_RETRY_SECONDS)
        own.retries_until = now + longest
        return random.randint(1, math.ceil(longest))

    def _of(self, tenant: str) -> _Tenant:
        if tenant not in self._tenants and len(self._tenants) >= MAX_REMEMBERED:
            self._tenants.clear()
        return self._tenants.setdefault(tenant, _Tenant())


pacer = Pacer()
