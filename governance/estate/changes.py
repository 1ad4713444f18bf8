"""Changes to a dataset's JSONB rows, each leaving the trace by which a sync can copy it.

The caller holds the dataset's lock.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import pyarrow as pa
from django.db import DataError, connection

from governance.estate import cursors, rows
from governance.models import DeletedKey, Mirror
from governance.refusals import StoredMisfit
from storage.tables.casts import LosslessCast
from storage.tables.codec import conform, to_json_lines
from storage.tables.keys import KeySet, key_shape
from storage.tables.scratch import scratch
from storage.tables.selection import Selection
from storage.tables.shape import Shape

UPSERT = """
    UPDATE dataset_rows SET data = staged.data, transaction_id = %(transaction)s
    FROM matches JOIN staged USING (place) WHERE dataset_rows.id = matches.id AND is_first;

    DELETE FROM dataset_rows WHERE id IN (SELECT id FROM matches WHERE NOT is_first);

    INSERT INTO dataset_rows (dataset_id, transaction_id, data)
    SELECT %(dataset)s, %(transaction)s, data FROM staged
    WHERE NOT EXISTS (SELECT FROM matches WHERE place = staged.place) ORDER BY place
"""
# Other writers spell one value in several ways, so a key is compared as its type.
_AS_TYPE = {
    **{name: f"({{}} ->> {{}})::{name}" for name in ("date", "time", "timestamp", "timestamptz")},
    "uuid": "({} ->> {})::uuid",
    "decimal": "({} ->> {})::numeric",
}


@dataclass(frozen=True)
class Changed:
    rows: int
    # Whether the rows' transaction ids and the deleted keys tell all that changed.
    recorded: bool = True


@dataclass(frozen=True)
class Change:
    dataset_id: UUID
    transaction_id: UUID
    shape: Shape

    def append(self, reader: pa.RecordBatchReader) -> Changed:
        count = rows.append(self.dataset_id, self.transaction_id, conform(reader, self.shape))
        return Changed(count)

    def replace(self, reader: pa.RecordBatchReader) -> Changed:
        self._run("DELETE FROM dataset_rows WHERE dataset_id = %(dataset)s")
        return Changed(self.append(reader).rows, recorded=False)

    def upsert(self, reader: pa.RecordBatchReader) -> Changed:
        """Of the rows that have a key, the first is updated in its place and the rest go."""
        with scratch() as db, self._staging():
            keys = KeySet(db, self.shape)
            self._stage(keys.through(conform(reader, self.shape)))
            keys.refuse_repeats()
            self._match()
            self._run(UPSERT)
        return Changed(keys.count)

    def delete_keys(self, reader: pa.RecordBatchReader) -> Changed:
        with self._staging():
            self._stage(conform(reader, key_shape(self.shape)))
            self._match()
            gone = self._run("DELETE FROM dataset_rows WHERE id IN (SELECT id FROM matches)")
            recorded = self._record_keys("staged WHERE place IN (SELECT place FROM matches)")
        return Changed(gone, recorded)

    def delete(self, where: str) -> Changed:
        identity, gone = self.shape.identity, 0
        selection = Selection(self.shape, identity or self.shape.names[:1], where)
        with self._staging():
            with cursors.snapshot(self.dataset_id, self.shape, selection.needed) as found:
                for keys, positions in (selection.pick(*each) for each in found):
                    gone += self._run(
                        "DELETE FROM dataset_rows"
                        " WHERE dataset_id = %(dataset)s AND position = ANY (%(at)s::bigint[])",
                        at=positions.to_pylist(),
                    )
                    self._stage([keys] if identity else [])
            # A sync would take every row of a recorded key, the ones that stay here too.
            recorded = bool(identity) and not self._match() and self._record_keys("staged")
        return Changed(gone, recorded)

    def evolve(self, new: Shape) -> Changed:
        """Iceberg widens the float 0.1 to the double 0.10000000149…, so the JSON must say that.

        The rows keep their transaction ids: no value changes, only its spelling.
        """
        self.shape.check_evolution(new)
        names = [
            old.name
            for old in self.shape.arrow
            if _floats(old.type) - _floats(new.arrow.field(old.name).type)
        ]
        if not names:
            return Changed(0)
        narrow, wide = self.shape.select(names), new.select(names)
        with cursors.snapshot(self.dataset_id, self.shape, narrow) as found:
            for batch, positions in found:
                lines = to_json_lines(LosslessCast().batch(batch, wide.arrow))
                self._run(
                    "UPDATE dataset_rows SET data = data || wide"
                    " FROM unnest(%(at)s::bigint[], %(wide)s::jsonb[]) AS new (place, wide)"
                    " WHERE dataset_id = %(dataset)s AND position = place",
                    at=positions.to_pylist(),
                    wide=lines.decode().split("\n")[:-1],
                )
        return Changed(0)

    @contextmanager
    def _staging(self) -> Iterator[None]:
        """On a failure, the rollback drops the tables."""
        self._run(
            "CREATE TEMP TABLE staged (place bigint GENERATED ALWAYS AS IDENTITY, data jsonb)"
        )
        self._run("CREATE TEMP TABLE matches (id uuid, place bigint, is_first boolean)")
        yield
        self._run("DROP TABLE pg_temp.staged, pg_temp.matches")

    def _stage(self, batches: Iterable[pa.RecordBatch]) -> None:
        rows.copy_in("staged (data)", batches)

    def _match(self) -> int:
        """Pairs each staged row with the stored rows of its key, and counts the pairs."""
        tests, names = [], {}
        for number, column in enumerate(key_shape(self.shape).columns):
            key = _AS_TYPE.get(str(column.type).partition("(")[0], "{} -> {}")
            sides = [
                key.format(f"{side}.data", f"%(key{number})s") for side in ("stored", "staged")
            ]
            tests.append(" = ".join(sides))
            names[f"key{number}"] = column.name
        # No index has the keys, so a loop chosen on stale statistics would be quadratic.
        self._run("SET LOCAL enable_nestloop = off")
        try:
            pairs = self._run(
                "INSERT INTO matches"
                " SELECT stored.id, place, position = min(position) OVER (PARTITION BY place)"
                f" FROM dataset_rows stored JOIN staged ON {' AND '.join(tests)}"
                " WHERE dataset_id = %(dataset)s",
                **names,
            )
        except DataError:
            raise StoredMisfit(
                "A PostgreSQL row's key does not fit its column. A read names the row; mend it."
            ) from None
        self._run("SET LOCAL enable_nestloop TO DEFAULT; ANALYZE staged, matches")
        return pairs

    def _record_keys(self, source: str) -> bool:
        """Not for a dataset that has never been synced: its first sync copies everything."""
        if not Mirror.objects.filter(dataset=self.dataset_id).exists():
            return False
        self._run(
            f"INSERT INTO {DeletedKey._meta.db_table} (dataset_id, transaction_id, key)"
            " SELECT %(dataset)s, %(transaction)s, data"
            f" FROM (SELECT DISTINCT data FROM {source}) AS keys"
        )
        return True

    def _run(self, statement: str, **params: Any) -> int:
        """Counts the rows that it changed."""
        ids = {"dataset": self.dataset_id, "transaction": self.transaction_id}
        with connection.cursor() as cursor:
            cursor.execute(statement, ids | params)
            return int(cursor.rowcount)


def _floats(kind: pa.DataType, path: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    """Where the type has a 32-bit float."""
    members = map(kind.field, range(kind.num_fields))
    inner = {found for member in members for found in _floats(member.type, (*path, member.name))}
    return {path} if kind == pa.float32() else inner
