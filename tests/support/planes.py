"""Gives each test the real index, catalog and bucket in a known state.

Tests commit for real, on every connection and from any thread. They are kept apart by putting the
state back before each one, not by a transaction.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice

import psycopg
import pytest
import redis
from django.core.cache import cache as django_cache
from django.core.management import call_command
from django.db import connections

from tests.support.servers import minio, postgres, valkey

TABLES = """
    SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
    WHERE schemaname IN ('public', 'carbon')
"""
SEQUENCES = """
    SELECT format('SELECT setval(%L, %s, %L)', format('%I.%I', schemaname, sequencename),
                  coalesce(last_value, start_value), last_value IS NOT NULL)
    FROM pg_sequences
"""

# What a test must not leave to the next in a pooled session.
LEFT_BEHIND = """
    SELECT FROM pg_locks WHERE locktype = 'advisory'
    UNION ALL SELECT FROM pg_class WHERE relpersistence = 't'
"""

s3 = cache(minio.client)


@cache
def _session():
    # A replica fires no trigger: neither foreign keys nor the guards of append-only tables.
    options = "-c session_replication_role=replica -c lock_timeout=20s"
    return psycopg.connect(postgres.url(), options=options, autocommit=True)


def session():
    """One session for all tests, since a new one must read every table's definition again."""
    try:
        _session().execute("")
    except psycopg.OperationalError:  # A test has ended it, or restarted the server.
        _session.cache_clear()
    return _session()


@dataclass(frozen=True)
class Snapshot:
    """Every row and every object, in memory. Changes to the schema are not undone."""

    rows: dict[str, bytes]
    sequences: list[str]
    etags: dict[str, str]
    bodies: dict[str, bytes]

    @classmethod
    def take(cls):
        with psycopg.connect(postgres.url()) as database:
            tables = [table for (table,) in database.execute(TABLES)]
            rows = {table: _copy_out(database, table) for table in tables}
            sequences = [statement for (statement,) in database.execute(SEQUENCES)]
        etags = _listing()
        return cls(rows, sequences, etags, dict(zip(etags, _each(_read, etags), strict=True)))

    def restore(self):
        """Put back the rows and objects, and empty the broker."""
        self.restore_rows()
        self._restore_objects()
        with redis.Redis.from_url(valkey.url()) as broker:
            # Celery declares its bindings once for each connection.
            if keys := [key for key in broker.keys() if not key.startswith(b"_kombu.binding")]:  # noqa: SIM118
                broker.delete(*keys)
        django_cache.clear()

    def restore_rows(self):
        with (database := session()).transaction():
            deletes = [f"DELETE FROM {table}" for table in self.rows]
            database.execute(";".join(deletes + self.sequences))
            for table, rows in self.rows.items():
                if rows:
                    with database.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                        copy.write(rows)

    def _restore_objects(self):
        found = _listing()
        extra = iter(found.keys() - self.etags.keys())
        while batch := [{"Key": key} for key in islice(extra, 1000)]:
            s3().delete_objects(Bucket=minio.bucket, Delete={"Objects": batch})
        changed = [key for key, etag in self.etags.items() if found.get(key) != etag]
        # An object first written in parts has another ETag when it is put back whole.
        self.etags.update(zip(changed, _each(self._put_back, changed), strict=True))

    def _put_back(self, key):
        return s3().put_object(Bucket=minio.bucket, Key=key, Body=self.bodies[key])["ETag"]


def _copy_out(database, table):
    with database.cursor().copy(f"COPY {table} TO STDOUT") as copy:
        return b"".join(copy)


def _listing():
    pages = s3().get_paginator("list_objects_v2").paginate(Bucket=minio.bucket)
    return {item["Key"]: item["ETag"] for page in pages for item in page.get("Contents", [])}


def _read(key):
    return s3().get_object(Bucket=minio.bucket, Key=key)["Body"].read()


def _each(function, keys):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(function, keys))


def disconnect():
    # Closing the pools also reclaims what a test's threads borrowed and never gave back.
    for connection in connections.all():
        connection.close()
        connection.close_pool()


def give_back_connections():
    """Keeps the pools' sessions for the next test, unless this one left something in them."""
    connections.close_all()
    stats = [each.pool.get_stats() for each in connections.all() if not each.pool.closed]
    borrowed = any(each["pool_available"] < each["pool_size"] for each in stats)
    if borrowed or session().execute(LEFT_BEHIND).rowcount:
        disconnect()


@pytest.fixture(scope="session")
def migrated(servers, django_db_blocker):
    """The snapshot of a new installation."""
    with django_db_blocker.unblock():
        call_command("migrate", verbosity=0, skip_checks=True)
        disconnect()
    return Snapshot.take()


@pytest.fixture
def planes(request, migrated, django_db_blocker):
    """The database, the bucket and the broker, as they were just after migration."""
    if "demo" not in request.fixturenames:  # which restores a snapshot of its own
        migrated.restore()
    with django_db_blocker.unblock():
        yield
        give_back_connections()


@pytest.fixture(scope="session")
def django_db_setup():
    pytest.fail("Ask for the `planes` fixture instead of `db` or the `django_db` mark.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share something slow to build run together, in one process, and start first."""
    shared = ("demo_stack", "demo")

    def group(item):
        return next((name for name in shared if name in item.fixturenames), item.path.as_posix())

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item).rpartition("/tests/")[2]))
    items.sort(key=lambda item: [group(item) != name for name in shared])
