"""Django's PostgreSQL backend, fitted to poolers and to restarts of the server.

Under a limit on connections, the aliases other than `default` share the side pool, and keep a
connection only for a statement or a transaction. A request that waits for a lock then holds
nothing that the lock's holder needs.
"""

import select
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import BoundedSemaphore
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import psycopg
from django.conf import settings
from django.db import OperationalError, connections
from django.db.backends.postgresql import base
from django.db.backends.utils import CursorWrapper
from psycopg_pool import ConnectionPool

Connection = psycopg.Connection[Any]

SIDE_ALIAS = "journal"
SIDE_ALIASES = (SIDE_ALIAS, "catalog")

# By statement, since a pooler drops the options of a connection's start. Supabase also ends a
# statement after two minutes, and has printed floats with too few digits to read them back.
SESSION = f"""
    SET search_path = {settings.CARBON_SCHEMA}, public;
    SET plan_cache_mode = force_generic_plan;
    SET statement_timeout = 0;
    SET extra_float_digits = 3
"""

_long_reads = BoundedSemaphore(settings.DATABASE_POOLS.for_long_reads)
_configured: WeakSet[Connection] = WeakSet()
# A connection that answered this lately is taken to be alive, unless the server has hung up.
TRUSTED_SECONDS = 1
_answered_at: WeakKeyDictionary[Connection, float] = WeakKeyDictionary()


class DatabaseWrapper(base.DatabaseWrapper):
    open_cursors = 0

    @property
    def pool(self) -> Any:
        if self._is_scarce and self.alias != SIDE_ALIAS:
            return connections[SIDE_ALIAS].pool  # type: ignore[attr-defined]
        return super().pool  # type: ignore[misc]

    def close_pool(self) -> None:
        if not self._is_scarce or self.alias == SIDE_ALIAS:
            super().close_pool()  # type: ignore[misc]

    def get_new_connection(self, conn_params: dict[str, Any]) -> Connection:
        """Goes straight on to the next pooled connection if one is dead.

        With `CONN_HEALTH_CHECKS` the pool waits longer after each dead one. When the server has
        restarted they all are, so requests would time out although it is back.
        """
        connection: Connection = super().get_new_connection(conn_params)
        for _ in range(self.pool.max_size):
            if _answers(connection):
                break
            connection.close()
            self.pool.putconn(connection)
            connection = super().get_new_connection(conn_params)
        return connection

    def init_connection_state(self) -> None:
        if self.connection not in _configured:  # The pool lends each connection many times.
            self.connection.execute(SESSION)
            _configured.add(self.connection)
        super().init_connection_state()

    @contextmanager
    def second_connection(self) -> Iterator[Connection]:
        """Lends a connection in a transaction of its own, to read from while this one is in use."""
        side: Any = connections.create_connection(SIDE_ALIAS)
        side.inc_thread_sharing()  # An engine may read on from another thread.
        if not _long_reads.acquire(timeout=side.pool.timeout):
            raise OperationalError("Every connection for reading rows is in use.")
        try:
            side.ensure_connection()
            with side.connection.transaction():
                yield side.connection
        finally:
            _long_reads.release()
            side.close()

    def make_cursor(self, cursor: Any) -> CursorWrapper:
        return _ReleasingCursor(cursor, self) if self._is_scarce else super().make_cursor(cursor)

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        ends_transaction = autocommit and self.connection is not None and not self.autocommit
        super().set_autocommit(autocommit, *args, **kwargs)
        if ends_transaction and self._is_scarce:
            self.release_if_idle()

    def connect(self) -> None:
        self.open_cursors += 1  # So that it is not given back while it is being set up.
        try:
            super().connect()
        finally:
            self.open_cursors -= 1

    def release_if_idle(self) -> None:
        if self.autocommit and not self.open_cursors:
            self.close()

    @property
    def _is_scarce(self) -> bool:
        return self.alias in SIDE_ALIASES and bool(settings.DATABASE_CONNECTIONS)


class _ReleasingCursor(CursorWrapper):
    """Gives its connection back to the pool when it is closed."""

    db: DatabaseWrapper

    def __init__(self, cursor: Any, db: DatabaseWrapper) -> None:
        super().__init__(cursor, db)
        self._counted = True
        db.open_cursors += 1

    def close(self) -> None:
        try:
            self.cursor.close()
        finally:
            if self._counted:
                self._counted = False
                self.db.open_cursors -= 1
                self.db.release_if_idle()


def _answers(connection: Connection) -> bool:
    try:
        is_trusted = time.monotonic() < _answered_at.get(connection, 0) + TRUSTED_SECONDS
        if not is_trusted or _is_readable(connection):
            ConnectionPool.check_connection(connection)
            _answered_at[connection] = time.monotonic()
    except psycopg.Error:
        return False
    return True


def _is_readable(connection: Connection) -> bool:
    events = select.poll()
    events.register(connection, select.POLLIN)
    return bool(events.poll(0))
