"""Divides a limit on database connections among Carbon's processes."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

# Supabase's pooler refuses a role's sessions past its pool size, which is 15 unless it was raised.
SUPABASE_POOLER = ".pooler.supabase.com"
SUPABASE_SESSIONS = 15
SUPABASE_TRANSACTION_PORT = ":6543"

# For heartbeats, probes and one command.
RESERVED = 2
# The control queue's process is an extra one only where each web process still keeps this many.
WEB_NEEDS = 7


@dataclass(frozen=True)
class Pools:
    """The most connections that one process holds."""

    # Each is kept for a whole request or task.
    main: int
    # For the journal, the built-in catalog and long reads of PostgreSQL rows.
    side: int

    @property
    def total(self) -> int:
        return self.main + self.side

    @property
    def for_long_requests(self) -> int:
        """A quarter of the main pool is kept for the catalog, the console and other short ones."""
        return max(self.main * 3 // 4, 1)

    @property
    def for_long_reads(self) -> int:
        """One of the side pool is kept for the journal and the catalog."""
        return self.side - 1


SMALLEST = Pools(main=1, side=2)


@dataclass(frozen=True)
class Budget:
    web: Pools
    other: Pools  # a worker's process, or a command
    worker_processes: int  # for the work queue; the control queue has one more

    @classmethod
    def divide(cls, limit: int, *, web_processes: int, threads: int) -> Self:
        """Divides the limit among a web server, a worker and the scheduler. 0 means no limit."""
        if not limit:
            ample = Pools(main=threads, side=3 * threads)
            return cls(ample, ample, worker_processes=4)
        workers = _workers(limit)
        if limit >= RESERVED + (workers + 1) * SMALLEST.total + web_processes * WEB_NEEDS:
            workers += 1
        others = RESERVED + workers * SMALLEST.total
        each = (limit - others) // web_processes
        if each <= SMALLEST.total:
            least = others + web_processes * (SMALLEST.total + 1)
            raise ImproperlyConfigured(
                f"CARBON_DATABASE_CONNECTIONS is {limit}, and Carbon needs {least} "
                f"with CARBON_WORKERS at {web_processes}."
            )
        side = max(each * 3 // 7, SMALLEST.side)
        return cls(Pools(min(each - side, threads), side), SMALLEST, workers - 1)


def default_web_processes(limit: int) -> int:
    """One for each core, or as many as the limit has room for beside a full worker."""
    if not limit:
        return _cores()
    others = RESERVED + (_workers(limit) + 1) * SMALLEST.total
    return max(min(_cores(), (limit - others) // WEB_NEEDS), 1)


def _workers(limit: int) -> int:
    return min(max(limit // 8, 2), 4)


def _cores() -> int:
    """Counts the cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def default_limit(*urls: str) -> int:
    """The limit that these databases are known to have, or 0."""
    hosts = [urlsplit(url).netloc.rpartition("@")[2] for url in urls]
    return SUPABASE_SESSIONS if any(SUPABASE_POOLER in host for host in hosts) else 0


def refuse_transaction_mode(url: str) -> None:
    """Refuses a pooler in transaction mode, which would hand session locks to other clients."""
    host = urlsplit(url).netloc.rpartition("@")[2]
    if ".supabase." in host and host.endswith(SUPABASE_TRANSACTION_PORT):
        raise ImproperlyConfigured(
            "CARBON_DATABASE_URL names Supabase's pooler in transaction mode (port 6543). "
            "Carbon holds session locks, so use session mode (port 5432)."
        )
