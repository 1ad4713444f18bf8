"""Writes rows to a dataset that lives in Iceberg, converting them to its table's columns."""

from collections.abc import Callable
from functools import cached_property

import pyarrow as pa

from governance.datasets.commits import Commit
from governance.door.mirror.column_mapping import native_shape, retyped, scan_as
from governance.door.mirror.private_columns import as_table_rows, for_new_rows, private_names
from governance.models import Dataset
from storage.errors import BadRequest
from storage.messages import _
from storage.rows.batches import MIB, read_at_most, rebatch
from storage.rows.codec import conform
from storage.rows.key_set import KeySet, key_shape
from storage.rows.shape import Shape
from storage.rows.temp_database import temp_database

MAX_HELD_BYTES = 128 * MIB

# Rows are read against the columns that the dataset has once it is locked.
Source = Callable[[Shape], pa.RecordBatchReader]


class NativeWriter:
    """Makes one commit to a native's table. Each method counts rows as the table's does."""

    def __init__(self, dataset: Dataset, commit: Commit) -> None:
        self.dataset, self.table, self._summary = dataset, commit.table, commit.summary

    @cached_property
    def shape(self) -> Shape:
        return native_shape(self.dataset, self.table.shape)

    def append(self, source: Source) -> int:
        return self.table.append(self._rows(source), self._summary)

    def redefine(self, shape: Shape, source: Source) -> int:
        """Replaces the rows, and gives the table these columns."""
        if shape == self.shape:
            return self.replace(source)
        if self.shape != self.table.shape:
            why = _(
                "The application keeps columns of its own in this table, so the new rows must have "
                "the columns that it has now."
            )
            raise BadRequest(why)
        return self.table.redefine(shape, source(shape), self._summary)

    def replace(self, source: Source) -> int:
        rows = self._rows(source, keeping=bool(self.shape.identity))
        return self.table.replace(rows, self._summary)

    def upsert(self, source: Source) -> int:
        keys, replaced = key_shape(self.shape), None
        if self._table_has_other_keys:
            given = _held(conform(self._given(source), self.shape))
            replaced = self._table_keys(given.select(keys.names).to_reader(), unique=True)
            rows = self._rows(lambda shape: given.to_reader(), keeping=True)
        else:
            rows = self._rows(source, keeping=True)
        return self.table.merge(rows, replaced, self._summary, unique=True)

    def delete_keys(self, source: Source) -> int:
        shape = key_shape(self.shape)
        keys = source(shape)
        if self._table_has_other_keys:
            keys = self._table_keys(conform(keys, shape))
        elif shape != key_shape(self.table.shape):
            keys = retyped(conform(keys, shape), key_shape(self.table.shape))
        return self.table.delete_keys(keys, self._summary)

    def delete(self, where: str) -> int:
        return self.table.delete(where, self._summary)

    @property
    def _table_has_other_keys(self) -> bool:
        return self.shape.identity != self.table.shape.identity

    def _given(self, source: Source) -> pa.RecordBatchReader:
        """Returns the caller's rows, with the table's defaults for what they leave out."""
        shape = self.table.with_write_defaults(self.shape)
        return source(shape) if shape.defaulted is None else conform(source(shape), shape)

    def _rows(self, source: Source, *, keeping: bool = False) -> pa.RecordBatchReader:
        """Converts rows for the table. With `keeping`, a key keeps its private columns' values."""
        reader = self._given(source)
        if self.shape == self.table.shape:
            return reader
        reader, own = conform(reader, self.shape), {}
        if private_names(self.table.shape, self.shape):
            given = _held(reader)
            own = for_new_rows(self.table, self.shape, given, replace_by_key=keeping)
            reader = given.to_reader()
        return as_table_rows(reader, own, self.table.shape)

    def _table_keys(
        self, given: pa.RecordBatchReader, *, unique: bool = False
    ) -> pa.RecordBatchReader:
        """Translates keys of the dataset into the table's own keys for the same rows."""
        if not self.table.shape.identity:
            raise BadRequest(_("Its Iceberg table names no identity columns, so it takes no keys."))
        wanted = key_shape(self.table.shape)
        with temp_database() as db:
            keys = KeySet(db, self.shape)
            keys.add(given)
            if unique:
                keys.refuse_repeats()
            others, found = [c for c in wanted.columns if c.name not in keys.shape.names], []
            for batch in rebatch(scan_as(self.table, Shape((*keys.shape.columns, *others)))):
                matches = pa.array([row for row, __ in keys.matches(batch)], pa.int64())
                found.append(batch.select(wanted.names).take(matches))
        return pa.RecordBatchReader.from_batches(wanted.relaxed().arrow, found)


def _held(rows: pa.RecordBatchReader) -> pa.Table:
    why = _(
        "This table has columns or keys that its dataset lacks, so one write takes at most "
        "{most} MiB of rows. Send them in parts."
    )
    return read_at_most(rows, MAX_HELD_BYTES, why)
