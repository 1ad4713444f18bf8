"""Holds the keys of an upsert or a delete in DuckDB, and finds the rows that have them."""

from collections.abc import Callable, Iterable, Iterator

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import expressions as ice

from storage.errors import BadRequest, BadValue
from storage.messages import _
from storage.rows.arrays import empty_batch, stored_values
from storage.rows.batches import rebatch
from storage.rows.shape import Shape

_AT_LEAST: Callable[..., ice.BooleanExpression] = ice.GreaterThanOrEqual
_AT_MOST: Callable[..., ice.BooleanExpression] = ice.LessThanOrEqual


def key_shape(shape: Shape) -> Shape:
    if not shape.identity:
        raise BadRequest(_("The table has no identity columns, so its rows have no keys."))
    return shape.select(shape.identity)


class KeySet:
    def __init__(self, db: duckdb.DuckDBPyConnection, shape: Shape) -> None:
        self._db, self.shape = db, key_shape(shape)
        self._columns = [f"key{i}" for i in range(len(shape.identity))]
        self._keys = ", ".join(self._columns)
        self._extremes: list[pa.Table] = []
        self.count = 0
        for table in ("keys", "candidates"):
            self._load(f"CREATE TEMP TABLE {table} AS", empty_batch(self.shape.arrow), 0, 0)

    def add(self, batches: Iterable[pa.RecordBatch]) -> None:
        for __ in self.through(batches):
            pass

    def through(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Adds the keys of rows as they pass."""
        for batch in rebatch(batches):
            keys = self._load("INSERT INTO keys", batch, 0, self.count)
            extremes = {key: pc.min_max(keys[key]).values() for key in self._columns}
            self._extremes.append(pa.table(extremes))
            self.count += batch.num_rows
            yield batch

    def refuse_repeats(self) -> None:
        repeat = self._db.execute(f"""
            SELECT min(place), max(place) FROM keys
            GROUP BY {self._keys} HAVING count(*) > 1 ORDER BY 2 LIMIT 1
        """).fetchone()
        if repeat:
            first, again = repeat
            why = _("the key is that of row {first}; send each key once")
            raise BadValue(why.format(first=first + 1), row=again + 1)

    def bounds(self) -> ice.BooleanExpression:
        """A filter that every key passes, by which files can be left unopened."""
        if not self.count:
            return ice.AlwaysFalse()
        extremes = pa.concat_tables(self._extremes)
        tests: list[ice.BooleanExpression] = []
        for name, column in zip(self.shape.names, self._columns, strict=True):
            low, high = pc.min_max(extremes[column]).as_py().values()
            tests += [_AT_LEAST(name, low), _AT_MOST(name, high)]
        return ice.And(*tests)

    def matches(self, batch: pa.RecordBatch) -> list[tuple[int, int]]:
        """For each of its rows that has one of the keys, in order: the row's index, and the key's
        place among those added. Both count from 0."""
        self._load("CREATE OR REPLACE TEMP TABLE given AS", batch, 0, 0)
        query = f"SELECT given.place, keys.place FROM given JOIN keys USING ({self._keys})"
        return self._db.execute(f"{query} ORDER BY ALL").fetchall()

    def find(self, files: Iterable[Iterable[pa.RecordBatch]]) -> list[int]:
        """Which of the files, counting from 0, hold any of the keys."""
        for file, batches in enumerate(files):
            start = 0
            for batch in rebatch(batches):
                self._load("INSERT INTO candidates", batch, file, start)
                start += batch.num_rows
        self._db.execute(f"""
            CREATE TEMP TABLE found AS
            SELECT file, place FROM candidates SEMI JOIN keys USING ({self._keys}) ORDER BY file
        """)
        found = self._db.execute("SELECT DISTINCT file FROM found ORDER BY 1").fetchall()
        return [file for (file,) in found]

    def places(self, file: int, start: int, end: int) -> pa.Array:
        """After `find`: which of these rows of the file have one of the keys."""
        query = "SELECT place FROM found WHERE file = ? AND place >= ? AND place < ?"
        return self._db.sql(query, params=[file, start, end]).to_arrow_table()[0].combine_chunks()

    def _load(self, statement: str, batch: pa.RecordBatch, file: int, start: int) -> pa.Table:
        files = pa.repeat(pa.scalar(file, pa.int32()), batch.num_rows)
        places = pa.arange(start, start + batch.num_rows)
        keys = (stored_values(batch[name]) for name in self.shape.names)
        table = pa.table([files, places, *keys], ["file", "place", *self._columns])
        self._db.register("batch", table)
        self._db.execute(f"{statement} FROM batch")
        return table
