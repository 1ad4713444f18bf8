"""Remembers the files that each manifest and manifest list names, so that each is read once."""

import json
import sqlite3
from collections.abc import Collection, Generator, Iterable, Sequence
from datetime import timedelta
from typing import Any

from django.db import connection
from django.utils import timezone

from governance.models import Manifest

UNUSED_KEPT_FOR = timedelta(days=7)
FETCHED_AT_ONCE = 5000

# PostgreSQL sorts on disk what would not fit in memory. "C" is the order of a bucket's listing.
_FILES = """
    SELECT DISTINCT unnest(files) COLLATE "C" FROM governance_manifest
    WHERE id = ANY (%s) ORDER BY 1
"""
_BORROWED = """
    SELECT DISTINCT file FROM governance_manifest, unnest(borrowed) file
    WHERE NOT borrowed = '{}' AND file = ANY (%s)
"""
_SQLITE_SCHEMA = """
    CREATE TABLE manifests (
        id INTEGER PRIMARY KEY, of_table, location, files__len, data_files, data_bytes,
        UNIQUE (of_table, location)
    );
    CREATE TABLE files (manifest, file, PRIMARY KEY (manifest, file)) WITHOUT ROWID;
    CREATE TABLE borrowed (file PRIMARY KEY) WITHOUT ROWID;
"""
_LISTED = "(SELECT value FROM json_each(?))"

CachedManifests = dict[str, dict[str, Any]]  # By location.


class DatabaseCache:
    """The cache in Carbon's database, which lasts from one census to the next."""

    def add(self, manifests: Iterable[Manifest]) -> None:
        # On its own connection: a caller's long transaction must not hold up other readers.
        Manifest.objects.using("journal").bulk_create(manifests, ignore_conflicts=True)

    def get(self, table: str, locations: set[str], fields: Sequence[str]) -> CachedManifests:
        """Returns the cached manifests, each with its `id` and at least these fields."""
        now = timezone.now()
        cached = Manifest.objects.filter(table=table, location__in=locations)
        columns = ("id", "location", "used_at", *fields)
        rows = list(cached.values(*columns))
        if any(row["used_at"] < now - UNUSED_KEPT_FOR / 2 for row in rows):
            cached.update(used_at=now)  # From here on, `delete_unused` leaves them alone.
            rows = list(cached.values(*columns))
        return {row["location"]: row for row in rows}

    def files(self, manifest_ids: list[int], entries: int) -> Generator[str]:
        """Each file that they name, once, in the order of a bucket's listing."""
        # A cursor on the server costs more than a small table's whole answer does.
        is_large = entries > FETCHED_AT_ONCE
        with connection.chunked_cursor() if is_large else connection.cursor() as cursor:
            cursor.execute(_FILES, [manifest_ids])
            while page := cursor.fetchmany(FETCHED_AT_ONCE):
                yield from (file for (file,) in page)

    def referenced_by_other_tables(self, locations: Collection[str]) -> set[str]:
        """Those that a cached manifest names from outside its own table's location."""
        if not Manifest.objects.exclude(borrowed=[]).exists():  # As is usual.
            return set()
        with connection.cursor() as cursor:
            cursor.execute(_BORROWED, [list(locations)])
            return {location for (location,) in cursor}

    def delete_unused(self) -> None:
        Manifest.objects.filter(used_at__lt=timezone.now() - UNUSED_KEPT_FOR).delete()


class TemporaryCache:
    """The same in a temporary file, for a census that has no database.

    SQLite sorts on disk what would not fit in memory, and by bytes, as a bucket lists.
    """

    def __init__(self) -> None:
        self._file = sqlite3.connect("")  # With no name, it is deleted on closing.
        self._file.row_factory = sqlite3.Row
        self._file.executescript(_SQLITE_SCHEMA)

    def close(self) -> None:
        self._file.close()

    def add(self, manifests: Iterable[Manifest]) -> None:
        for each in manifests:
            row_id = self._file.execute(
                "INSERT INTO manifests VALUES (NULL, ?, ?, ?, ?, ?)",
                (each.table, each.location, len(each.files), each.data_files, each.data_bytes),
            ).lastrowid
            named = ((row_id, file) for file in each.files)
            self._file.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", named)
            self._file.executemany("INSERT OR IGNORE INTO borrowed VALUES (?)", zip(each.borrowed))

    def get(self, table: str, locations: set[str], fields: Sequence[str]) -> CachedManifests:
        query = f"SELECT * FROM manifests WHERE of_table = ? AND location IN {_LISTED}"
        rows = self._file.execute(query, (table, json.dumps(list(locations))))
        cached = {row["location"]: dict(row) for row in rows}
        if "files" in fields:
            for row in cached.values():
                row["files"] = list(self.files([row["id"]], row["files__len"]))
        return cached

    def files(self, manifest_ids: list[int], entries: int) -> Generator[str]:
        query = f"SELECT DISTINCT file FROM files WHERE manifest IN {_LISTED} ORDER BY file"
        yield from (file for (file,) in self._file.execute(query, [json.dumps(manifest_ids)]))

    def referenced_by_other_tables(self, locations: Collection[str]) -> set[str]:
        query = f"SELECT file FROM borrowed WHERE file IN {_LISTED}"
        return {file for (file,) in self._file.execute(query, [json.dumps(list(locations))])}


ManifestCache = DatabaseCache | TemporaryCache
MANIFESTS = DatabaseCache()
