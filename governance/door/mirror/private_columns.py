"""Fills in the columns that an Iceberg table has and its dataset lacks, such as `__row_id`.

A row that the table already holds keeps its values. These columns are held in memory.
"""

from collections.abc import Iterator
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from governance.datasets.columns import is_row_id
from governance.door.mirror.column_mapping import retyped, scan_as
from governance.estate import rows
from governance.models import Dataset
from storage.errors import BadRequest
from storage.messages import _
from storage.rows.casts import parse_each
from storage.rows.compare import pair
from storage.rows.json_values import json_values
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable

Values = dict[str, pa.Array]


def private_names(table: Shape, shape: Shape) -> list[str]:
    return [name for name in table.names if name not in shape.names]


def for_postgres_rows(dataset: Dataset, table: IcebergTable, shape: Shape) -> Values:
    """Returns the private columns' values for the dataset's PostgreSQL rows, in order.

    A column that is seen to repeat `dataset_rows`' id, transaction or position goes on doing so,
    and one that the rows have as an extra key takes that value.
    """
    if not private_names(table.shape, shape):
        return {}
    held = _stored_values(table, shape)
    facts = dataset.rows.order_by("position").values_list("id", "transaction", "position")
    ids, written_by, positions = list(zip(*facts, strict=True)) or [(), (), ()]
    texts = {name: set(json_values(array)) for name, array in held.items() if _takes_uuids(array)}
    row_ids = pa.array(map(str, ids), pa.string())
    transactions = set(map(str, dataset.transactions.values_list("id", flat=True)))
    sources = {
        name: pa.array([each and str(each) for each in written_by], pa.string())
        for name, seen in texts.items()
        if not seen.isdisjoint(transactions)
    }
    if by_id := [name for name, seen in texts.items() if not seen.isdisjoint(map(str, ids))]:
        sources |= dict.fromkeys(by_id, row_ids)
        pairs = pc.index_in(row_ids, pa.array(json_values(held[by_id[0]]), pa.string()))
    else:
        with rows.reading(dataset.id, shape) as postgres:
            pairs = pair(postgres, scan_as(table, shape), shape)
    with rows.reading(dataset.id, table.shape.select(held).relaxed()) as postgres:
        in_data = postgres.read_all()
    places, values = pa.array(positions, pa.int64()), {}
    for name, array in held.items():
        kept = array.take(pairs)
        if pa.types.is_integer(kept.type) and pc.all(pc.equal(kept, places)).as_py():
            sources[name] = places
        source = parse_each(sources[name], kept.type) if name in sources else kept
        known = _coalesce(_coalesce(in_data[name].combine_chunks(), source), kept)
        values[name] = _with_row_ids(table.shape, name, known, array, row_ids)
    return values


def for_new_rows(
    table: IcebergTable, shape: Shape, given: pa.Table, *, replace_by_key: bool
) -> Values:
    """Returns the private columns' values for rows that are about to be written to a native."""
    held, pairs = _stored_values(table, shape), pa.nulls(len(given), pa.int64())
    if replace_by_key:
        keys = shape.select(shape.identity)
        pairs = pair(given.select(keys.names).to_reader(), scan_as(table, keys), keys)
    fresh = pa.array((str(uuid4()) for __ in range(len(given))), pa.string())
    return {
        name: _with_row_ids(table.shape, name, _inherited(table, name, array, pairs), array, fresh)
        for name, array in held.items()
    }


def as_table_rows(
    reader: pa.RecordBatchReader, values: Values, table: Shape
) -> pa.RecordBatchReader:
    """Adds the private columns to the rows, and converts them to the table's types."""

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in reader:
            beside = [array.slice(start, len(batch)) for array in values.values()]
            yield pa.record_batch([*batch.columns, *beside], schema=schema)
            start += len(batch)

    schema = pa.schema([*reader.schema, *((name, array.type) for name, array in values.items())])
    return retyped(pa.RecordBatchReader.from_batches(schema, batches()), table)


def _stored_values(table: IcebergTable, shape: Shape) -> Values:
    held = table.scan(columns=private_names(table.shape, shape)).read_all()
    return {name: held[name].combine_chunks() for name in held.column_names}


def _inherited(table: IcebergTable, name: str, held: pa.Array, pairs: pa.Array) -> pa.Array:
    """Gives each row the value of the one that it replaces, or else the column's default."""
    if _identifies(table.shape, name) or (default := table.write_default(name)).null_count:
        return held.take(pairs)
    return pa.concat_arrays([held, default]).take(pairs.fill_null(len(held)))


def _identifies(table: Shape, name: str) -> bool:
    return is_row_id(name) or table.identity == (name,)


def _with_row_ids(
    table: Shape, name: str, known: pa.Array, held: pa.Array, ids: pa.Array
) -> pa.Array:
    """Gives a row id to each row that has none."""
    if not known.null_count:
        return known
    identifies = _identifies(table, name)
    if identifies and _takes_uuids(known):
        return _coalesce(known, parse_each(ids, known.type))
    if identifies and pa.types.is_integer(known.type):
        last = pc.max(pa.concat_arrays([known, held])).as_py() or 0
        following = pc.add(pc.cumulative_sum(known.is_null().cast(pa.int64())), last)
        return _coalesce(known, parse_each(following, known.type))
    if not table.arrow.field(name).nullable:
        why = _(
            "The table requires the column {name!r}, which the dataset does not have, and Carbon "
            "cannot tell its value for a new row. Make it optional, or add it to the dataset."
        )
        raise BadRequest(why.format(name=name))
    return known


def _takes_uuids(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.uuid())


def _coalesce(preferred: pa.Array, otherwise: pa.Array) -> pa.Array:
    """Does what Arrow's `coalesce` does, which does not take UUIDs."""
    count = len(preferred)
    picks = pc.if_else(preferred.is_valid(), pa.arange(0, count), pa.arange(count, 2 * count))
    return pa.concat_arrays([preferred, otherwise]).take(picks)
