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
ADD_MATCHES = """
    INSERT INTO matches
    SELECT * FROM unnest(%(ids)s::uuid[], %(places)s::bigint[], %(firsts)s::boolean[])
"""
DELETE_AT = """
    DELETE FROM dataset_rows WHERE dataset_id = %(dataset)s AND position = ANY (%(at)s::bigint[])
    RETURNING convert_to(data::text, 'UTF8')
"""


@dataclass(frozen=True)
class Changed:
    rows: int
    # Whether the rows' transaction ids and the deleted keys tell all that changed.
    recorded: bool = True


@dataclass(frozen=True)
class RowWriter:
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
        with temp_database() as db, self._staging():
            keys = KeySet(db, self.shape)
            self._stage(keys.through(conform(reader, self.shape)))
            keys.refuse_repeats()
            self._match(keys)
            self._run(UPSERT)
        return Changed(keys.count)

    def delete_keys(self, reader: pa.RecordBatchReader) -> Changed:
        with temp_database() as db, self._staging():
            keys = KeySet(db, self.shape)
            self._stage(keys.through(conform(reader, keys.shape)))
            self._match(keys)
            gone = self._run("DELETE FROM dataset_rows WHERE id IN (SELECT id FROM matches)")
            recorded = self._record_keys("staged WHERE place IN (SELECT place FROM matches)")
        return Changed(gone, recorded)

    def delete(self, where: str) -> Changed:
        """Reads only the columns that the filter tests, so a misfit in another is no obstacle."""
        tested = Selection(self.shape, None, where).tested
        if not tested:
            return self._delete_all_or_none(where)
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
                self._stage(keys.through([batch]))
                gone, readable = gone + len(lines), readable and not misfits
            # A sync would take every row of a recorded key, the ones that stay here too.
            recorded = readable and not self._match(keys) and self._record_keys("staged")
        return Changed(gone, recorded)

    def evolve(self, new: Shape) -> Changed:
        """Iceberg widens the float 0.1 to the double 0.10000000149…, so the JSON must say that.

        The rows keep their transaction ids: no value changes, only its spelling.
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
        """On a failure, the rollback drops the tables."""
        self._run(
            "CREATE TEMP TABLE staged (place bigint GENERATED ALWAYS AS IDENTITY, data jsonb)"
        )
        self._run("CREATE TEMP TABLE matches (id uuid, place bigint, is_first boolean)")
        yield
        self._run("DROP TABLE pg_temp.staged, pg_temp.matches")

    def _stage(self, batches: Iterable[pa.RecordBatch]) -> None:
        rows.copy_in("staged (data)", batches)

    def _match(self, keys: KeySet) -> int:
        """Pairs each staged row with the stored rows of its key, and counts the pairs.

        A stored key that has no reading matches nothing.
        """
        pairs, seen = 0, set[int]()
        with cursors.fetches(self.dataset_id, self.shape, keys.shape, mark="id::text") as found:
            for fetch in found if keys.count else ():
                ids, places, firsts = [], [], []
                for row, place in keys.matches(fetch.rows):
                    ids.append(fetch.marks[row].as_py())
                    places.append(place + 1)
                    firsts.append(place not in seen)
                    seen.add(place)
                if ids:
                    pairs += self._run(ADD_MATCHES, ids=ids, places=places, firsts=firsts)
        self._run("ANALYZE staged, matches")
        return pairs

    def _delete_at(self, positions: list[int]) -> list[bytes]:
        """Returns the rows as they were stored."""
        with connection.cursor() as cursor:
            cursor.execute(DELETE_AT, {"dataset": self.dataset_id, "at": positions})
            return [bytes(line) for (line,) in cursor]

    def _delete_all_or_none(self, constant: str) -> Changed:
        if not isinstance(parse_filter(constant, self.shape), AlwaysTrue):
            return Changed(0)
        gone = self._run("DELETE FROM dataset_rows WHERE dataset_id = %(dataset)s")
        return Changed(gone, recorded=False)

    def _uncovers_values(self, new: Shape) -> bool:
        """Whether a new column is named after an extra key. Its values must then fit."""
        __, extra = rows.extra_keys(self.dataset_id, self.shape.names)
        names = [name for name in new.names if name in extra]
        if not names:
            return False
        with cursors.fetches(self.dataset_id, new, new.select(names)) as found:
            for position, error in (each for fetch in found for each in fetch.misfits):
                if error.column:
                    raise Invalid(
                        _(
                            "The row at position {position} already has a value for {column!r} "
                            "that does not fit this type. Choose another, such as string."
                        ).format(position=position, column=error.column),
                        field="columns",
                    )
        return True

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
