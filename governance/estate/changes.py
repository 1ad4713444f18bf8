"""Writes to a dataset's JSONB rows, and records each write so that a sync can copy it.

The caller holds the dataset's lock.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import pyarrow as pa
from django.db import connection
from pyiceberg.expressions import AlwaysTrue

from governance.estate import cursors, rows
from governance.estate.key_indexes import KeyIndex
from governance.estate.raw_sql import execute
from governance.models import Dataset, DatasetTransaction, DeletedKey, Mirror
from governance.refusals import Invalid
from storage.messages import _
from storage.rows.casts import LosslessCast
from storage.rows.codec import conform, to_json_lines
from storage.rows.filters import parse_filter
from storage.rows.key_set import KeySet
from storage.rows.shape import Shape
from storage.rows.stored_rows import read_block
from storage.rows.temp_database import temp_database
from storage.tables.selection import Selection

Status = DatasetTransaction.Status


@contextmanager
def recording(
    dataset: Dataset, transaction_id: UUID, metadata: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Opens the transaction before the body runs, and commits it with the yielded metadata.

    An application's `dataset_rows` may have a foreign key to it. The caller is in `atomic`.
    """
    DatasetTransaction.objects.create(
        id=transaction_id, dataset=dataset, status=Status.OPEN, metadata=metadata
    )
    yield metadata
    DatasetTransaction.objects.filter(id=transaction_id).update(
        status=Status.COMMITTED,
        committed_at=DatasetTransaction.objects.next_commit_time(dataset.id),
        metadata=metadata,
    )


# A row's keys that are no column stay as they are.
UPSERT = """
    UPDATE dataset_rows SET data = dataset_rows.data || staged.data,
        transaction_id = %(transaction)s
    FROM matches JOIN staged USING (place) WHERE dataset_rows.id = matches.id AND is_first;

    DELETE FROM dataset_rows WHERE id IN (SELECT id FROM matches WHERE NOT is_first);

    INSERT INTO dataset_rows (dataset_id, transaction_id, data)
    SELECT %(dataset)s, %(transaction)s, data FROM staged
    WHERE NOT EXISTS (SELECT FROM matches WHERE place = staged.place) ORDER BY place
"""
STAGED = "staged (data)"
ADD_MATCHES = """
    INSERT INTO matches
    SELECT * FROM unnest(%(ids)s::uuid[], %(places)s::bigint[], %(firsts)s::boolean[])
"""
DELETE_ALL = "DELETE FROM dataset_rows WHERE dataset_id = %(dataset)s"
DELETE_AT = """
    DELETE FROM dataset_rows WHERE dataset_id = %(dataset)s AND position = ANY (%(at)s::bigint[])
    RETURNING convert_to(data::text, 'UTF8')
"""


@dataclass(frozen=True)
class Changed:
    rows: int
    # Whether the rows' transaction ids and the deleted keys tell all that changed.
    recorded: bool = True
    # By how many rows the dataset grew or shrank. None if it must be counted.
    growth: int | None = None


@dataclass(frozen=True)
class RowWriter:
    dataset_id: UUID
    transaction_id: UUID
    shape: Shape

    def append(self, reader: pa.RecordBatchReader) -> Changed:
        count = rows.append(self.dataset_id, self.transaction_id, conform(reader, self.shape))
        return Changed(count, growth=count)

    def replace(self, reader: pa.RecordBatchReader) -> Changed:
        self._run(DELETE_ALL)
        return Changed(self.append(reader).rows, recorded=False)

    def upsert(self, reader: pa.RecordBatchReader) -> Changed:
        """Updates the first stored row of each key, deletes its others, and inserts new keys."""
        with temp_database() as db, self._staging():
            keys = KeySet(db, self.shape)
            rows.copy_in(STAGED, keys.through(conform(reader, self.shape)))
            keys.refuse_repeats()
            matched = self._match(keys)
            self._run(UPSERT)
        return Changed(keys.count, growth=keys.count - matched)

    def delete_keys(self, reader: pa.RecordBatchReader) -> Changed:
        with temp_database() as db, self._staging():
            keys = KeySet(db, self.shape)
            rows.copy_in(STAGED, keys.through(conform(reader, keys.shape)))
            self._match(keys)
            gone = self._run("DELETE FROM dataset_rows WHERE id IN (SELECT id FROM matches)")
            recorded = self._record_keys("staged WHERE place IN (SELECT place FROM matches)")
        return Changed(gone, recorded, -gone)

    def delete(self, where: str) -> Changed:
        """Deletes by a filter. It reads only the columns tested, so misfits in others pass."""
        if not (tested := Selection(self.shape, None, where).tested):
            is_all = isinstance(parse_filter(where, self.shape), AlwaysTrue)
            return Changed(self._run(DELETE_ALL), recorded=False) if is_all else Changed(0)
        selection = Selection(self.shape, tested, where)
        with cursors.snapshot(self.dataset_id, self.shape, selection.needed) as found:
            return self.delete_at(selection.pick(*each)[1].to_pylist() for each in found)

    def delete_at(self, positions: Iterable[list[int]]) -> Changed:
        if not self.shape.identity:
            return Changed(sum(len(self._delete_at(some)) for some in positions), recorded=False)
        gone, readable = 0, True
        with temp_database() as db, self._staging():
            keys = KeySet(db, self.shape)
            for lines in filter(None, map(self._delete_at, positions)):
                batch, misfits = read_block(b"\n".join(lines), keys.shape)
                rows.copy_in(STAGED, keys.through([batch]))
                gone, readable = gone + len(lines), readable and not misfits
            # A sync would take every row of a recorded key, the ones that stay here too.
            recorded = readable and not self._match(keys) and self._record_keys("staged")
        return Changed(gone, recorded, -gone)

    def evolve(self, new: Shape) -> Changed:
        """Checks a change of columns, and rewrites the floats that become doubles.

        Iceberg widens the float 0.1 to 0.10000000149…, so the JSON must say that. The rows keep
        their transaction ids: no value changes, only its spelling.
        """
        self.shape.check_evolution(new)
        changed = Changed(0, recorded=not self._uncovers_values(new))
        names = [
            old.name
            for old in self.shape.arrow
            if _floats(old.type) - _floats(new.arrow.field(old.name).type)
        ]
        if not names:
            return changed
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
        return changed

    @contextmanager
    def _staging(self) -> Iterator[None]:
        """Makes the temporary tables `staged` and `matches`. A rollback drops them too."""
        execute("CREATE TEMP TABLE staged (place bigint GENERATED ALWAYS AS IDENTITY, data jsonb)")
        execute("CREATE TEMP TABLE matches (id uuid, place bigint, is_first boolean)")
        yield
        execute("DROP TABLE pg_temp.staged, pg_temp.matches")

    def _match(self, keys: KeySet) -> int:
        """Pairs each staged row with the stored rows of its key, and counts the pairs.

        A stored key that has no reading matches nothing.
        """
        pairs, seen = 0, set[int]()
        # A partial index's rows are overestimated, and the query would be compiled for that.
        execute("ANALYZE staged; SET LOCAL jit = off")
        among = KeyIndex(self.dataset_id, self.shape).candidates("staged")
        with cursors.fetches(
            self.dataset_id, self.shape, keys.shape, mark="id::text", among=among
        ) as found:
            for fetch in found if keys.count else ():
                ids, places, firsts = [], [], []
                for row, place in keys.matches(fetch.rows):
                    ids.append(fetch.marks[row].as_py())
                    places.append(place + 1)
                    firsts.append(place not in seen)
                    seen.add(place)
                if ids:
                    pairs += self._run(ADD_MATCHES, ids=ids, places=places, firsts=firsts)
        execute("ANALYZE matches")
        return pairs

    def _delete_at(self, positions: list[int]) -> list[bytes]:
        """Deletes the rows, and returns them as they were stored."""
        deleted = execute(DELETE_AT, {"dataset": self.dataset_id, "at": positions})
        return [bytes(line) for (line,) in deleted]

    def _uncovers_values(self, new: Shape) -> bool:
        """Whether a new column is named after an extra key. Its values must then fit."""
        __, extra = rows.extra_keys(self.dataset_id, self.shape.names)
        names = [name for name in new.names if name in extra]
        if not names:
            return False
        with cursors.fetches(self.dataset_id, new, new.select(names)) as found:
            for position, error in (each for fetch in found for each in fetch.misfits):
                if error.column:
                    why = _(
                        "The row at position {position} already has a value for {column!r} "
                        "that does not fit this type. Choose another, such as string."
                    ).format(position=position, column=error.column)
                    raise Invalid(why, field="columns")
        return True

    def _record_keys(self, source: str) -> bool:
        """Records deleted keys for the next sync, unless it is the first, which copies all."""
        if not Mirror.objects.filter(dataset=self.dataset_id).exists():
            return False
        self._run(
            f"INSERT INTO {DeletedKey._meta.db_table} (dataset_id, transaction_id, key)"
            " SELECT %(dataset)s, %(transaction)s, data"
            f" FROM (SELECT DISTINCT data FROM {source}) AS keys"
        )
        return True

    def _run(self, statement: str, **params: Any) -> int:
        """Runs a statement, and counts the rows that it changed."""
        ids = {"dataset": self.dataset_id, "transaction": self.transaction_id}
        with connection.cursor() as cursor:
            cursor.execute(statement, ids | params)
            return int(cursor.rowcount)


def _floats(kind: pa.DataType, path: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    """Returns the paths at which the type has a 32-bit float."""
    members = map(kind.field, range(kind.num_fields))
    inner = {found for member in members for found in _floats(member.type, (*path, member.name))}
    return {path} if kind == pa.float32() else inner
