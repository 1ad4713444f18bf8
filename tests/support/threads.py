"""Doing something on another connection, as another process would."""

import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from tests.support.estate import sql


def apart(work, *args):
    def run():
        try:
            return work(*args)
        finally:
            connections.close_all()

    thread = ThreadPoolExecutor(1)
    result = thread.submit(run)
    thread.shutdown(wait=False)
    return result


def wait_for_a_blocked_query():
    """One that waits for a lock of this connection's."""
    blocked = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"
    deadline = time.monotonic() + 60
    while not sql(blocked):
        assert time.monotonic() < deadline, "No query came to wait."
        time.sleep(0.02)
