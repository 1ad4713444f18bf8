"""Gives each test the real database, catalog and bucket in a known state.

Tests commit for real, on every connection and from any thread. They are kept apart by putting the
state back before each one, not by a transaction.
"""

import gc
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, wraps
from itertools import islice
from pathlib import Path

import psycopg
import pytest
import redis
from django.core.cache import cache as django_cache
from django.core.management import call_command
from django.db import connections
from redis.backoff import NoBackoff
from redis.retry import Retry

from carbon.local import binaries
from tests.support.servers import minio, postgres, valkey

ROOT = Path(__file__).parents[2]
# The database that `migrate` makes depends on these files.
SCHEMA_SOURCES = (
    "carbon/management/commands/migrate.py",
    "governance/estate/*.py",
    "governance/migrations/*",
    "governance/models/*",
    "requirements/run.txt",
    "storage/catalog/builtin/**/*.py",
)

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
broker = redis.Redis.from_url(valkey.url(), retry=Retry(NoBackoff(), 1))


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


def digests(tables):
    """A digest of each table's rows, whatever their order."""
    selects = (
        f"SELECT '{table}', sum(hashtextextended(each_row::text, 0)) FROM {table} each_row"
        for table in tables
    )
    return dict(session().execute(" UNION ALL ".join(selects), prepare=True))


@dataclass(frozen=True)
class Snapshot:
    """Every row and every object, in memory. Changes to the schema are not undone."""

    rows: dict[str, bytes]
    digests: dict[str, Decimal | None]
    sequences: list[str]
    etags: dict[str, str]
    bodies: dict[str, bytes]

    @classmethod
    def take(cls):
        database = session()
        tables = [table for (table,) in database.execute(TABLES)]
        rows = {table: _copy_out(database, table) for table in tables}
        sequences = [statement for (statement,) in database.execute(SEQUENCES)]
        etags = listing()
        bodies = dict(zip(etags, _each(_read, etags), strict=True))
        return cls(rows, digests(tables), sequences, etags, bodies)

    def restore(self):
        """Puts back the rows and objects that have changed, and empties the broker."""
        self._restore_rows()
        self._restore_objects()
        # Celery declares its bindings once for each connection.
        if keys := [key for key in broker.keys() if not key.startswith(b"_kombu.binding")]:  # noqa: SIM118
            broker.delete(*keys)
        django_cache.clear()

    def _restore_rows(self):
        changed = [table for table, _ in digests(self.rows).items() - self.digests.items()]
        with (database := session()).transaction():
            deletes = [f"DELETE FROM {table}" for table in changed]
            database.execute(";".join(deletes + self.sequences))
            for table in filter(self.rows.get, changed):
                with database.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    copy.write(self.rows[table])

    def _restore_objects(self):
        found = listing()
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


def listing():
    """The ETag of every object in the bucket, by key."""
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


def built_once(build):
    """Makes a function that fills the planes run once in each process.

    A later call puts back what the first one left, and returns a copy of its result. The
    arguments of later calls are ignored.
    """
    built = []

    @wraps(build)
    def restoring(*arguments):
        if built:
            built[1].restore()
        else:
            built.extend([build(*arguments), Snapshot.take()])
        return deepcopy(built[0])

    return restoring


def _migrate():
    """Runs the migrations, or loads the dump of an earlier run of the same ones."""
    files = sorted(file for each in SCHEMA_SOURCES for file in ROOT.glob(each) if file.is_file())
    key = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    dump, programs = ROOT / f".pytest_cache/migrated-{key}.dump", binaries.install()
    if dump.exists():
        load = [programs / "pg_restore", "--single-transaction", "--dbname", postgres.url(), dump]
        subprocess.run(load, check=True)
        return
    call_command("migrate", verbosity=0, skip_checks=True)
    dump.parent.mkdir(exist_ok=True)
    partial = dump.with_suffix(f".{os.getpid()}")
    subprocess.run([programs / "pg_dump", "-Fc", "--file", partial, postgres.url()], check=True)
    partial.rename(dump)


@pytest.fixture(scope="session")
def migrated(servers, django_db_blocker):
    """The snapshot of a new installation."""
    with django_db_blocker.unblock():
        _migrate()
        disconnect()
    # What has been imported by now stays, so the collector need not walk it again.
    gc.collect()
    gc.freeze()
    return Snapshot.take()


@pytest.fixture
def planes(request, migrated, django_db_blocker):
    """The database, the bucket and the broker, as they were just after migration."""
    asked = request.fixturenames
    # These two restore a snapshot of their own.
    if not ("demo" in asked or ("estate" in asked and "settings" not in asked)):
        migrated.restore()
    with django_db_blocker.unblock():
        yield
        give_back_connections()


@pytest.fixture(scope="session")
def django_db_setup():
    pytest.fail("Ask for the `planes` fixture instead of `db` or the `django_db` mark.")
