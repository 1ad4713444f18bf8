"""Named locks in PostgreSQL. A process that dies lets go of them, which is how a sweep tells
abandoned work from work in flight."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import DatabaseError, connection


def transaction_lock(*name: object) -> None:
    """Waits for the lock, and keeps it until the transaction ends."""
    assert connection.in_atomic_block
    _call("pg_advisory_xact_lock", name)


def shared_transaction_lock(*name: object) -> None:
    """Keeps out whoever wants it exclusively, until the transaction ends, if there is one."""
    _call("pg_advisory_xact_lock_shared", name)


def try_transaction_lock(*name: object) -> bool:
    assert connection.in_atomic_block
    return _call("pg_try_advisory_xact_lock", name)


@contextmanager
def session_lock(*name: object, wait: bool = False) -> Iterator[bool]:
    """For long work of many transactions. Yields whether the lock was taken."""
    taken = _call("pg_advisory_lock" if wait else "pg_try_advisory_lock", name)
    try:
        yield taken
    finally:
        if taken:
            with suppress(DatabaseError):  # A broken connection has let go already.
                _call("pg_advisory_unlock", name)


def is_free(*name: object) -> bool:
    with session_lock(*name) as taken:
        return taken


def _call(function: str, name: tuple[object, ...]) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(hashtextextended(%s, 0))", ["/".join(map(str, name))])
        return cursor.fetchone()[0] is not False
