"""Manifests kept in a temporary file, for a census that has no database."""

import json
import sqlite3
from collections.abc import Collection, Generator, Iterable, Sequence

from governance.census.table_files import Recalled
from governance.models import Manifest

_SCHEMA = """
    CREATE TABLE manifests (
        id INTEGER PRIMARY KEY, of_table, location, files__len, data_files, data_bytes,
        UNIQUE (of_table, location)
    );
    CREATE TABLE files (manifest, file, PRIMARY KEY (manifest, file)) WITHOUT ROWID;
    CREATE TABLE borrowed (file PRIMARY KEY) WITHOUT ROWID;
"""
_LISTED = "(SELECT value FROM json_each(?))"


class Scratch:
    """SQLite sorts on disk what would not fit in memory, and by bytes, as a bucket lists."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")  # With no name, it is deleted on closing.
        self._file.row_factory = sqlite3.Row
        self._file.executescript(_SCHEMA)

    def close(self) -> None:
        self._file.close()

    def keep(self, manifests: Iterable[Manifest]) -> None:
        for each in manifests:
            kept = self._file.execute(
                "INSERT INTO manifests VALUES (NULL, ?, ?, ?, ?, ?)",
                (each.table, each.location, len(each.files), each.data_files, each.data_bytes),
            ).lastrowid
            named, lent = ((kept, file) for file in each.files), zip(each.borrowed)
            self._file.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", named)
            self._file.executemany("INSERT OR IGNORE INTO borrowed VALUES (?)", lent)

    def recall(self, table: str, locations: set[str], fields: Sequence[str]) -> Recalled:
        query = f"SELECT * FROM manifests WHERE of_table = ? AND location IN {_LISTED}"
        rows = self._file.execute(query, (table, json.dumps(list(locations))))
        recalled = {row["location"]: dict(row) for row in rows}
        if "files" in fields:
            for row in recalled.values():
                row["files"] = list(self.files([row["id"]], row["files__len"]))
        return recalled

    def files(self, manifest_ids: list[int], entries: int) -> Generator[str]:
        query = f"SELECT DISTINCT file FROM files WHERE manifest IN {_LISTED} ORDER BY file"
        yield from (file for (file,) in self._file.execute(query, [json.dumps(manifest_ids)]))

    def referenced_by_other_tables(self, locations: Collection[str]) -> set[str]:
        query = f"SELECT file FROM borrowed WHERE file IN {_LISTED}"
        return {file for (file,) in self._file.execute(query, [json.dumps(list(locations))])}
