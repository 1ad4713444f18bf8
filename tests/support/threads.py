"""Doing something on another connection, as another process would."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connections, transaction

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


@contextmanager
def holding(take):
    """Another connection keeps a transaction open, with the locks that `take` takes."""
    taken, done = threading.Event(), threading.Event()

    @transaction.atomic
    def hold():
        take()
        taken.set()
        done.wait(120)

    holder = apart(hold)
    assert taken.wait(60)
    try:
        yield
    finally:
        done.set()
        holder.result()


def wait_for_a_blocked_query():
    """One that waits for a lock of this connection's."""
    blocked = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"
    deadline = time.monotonic() + 60
    while not sql(blocked):
        assert time.monotonic() < deadline, "No query came to wait."
        time.sleep(0.02)
