"""Splitting rows by a table's partition spec."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import DayTransform, IdentityTransform, UnknownTransform, VoidTransform

from storage.errors import BadValue
from storage.rows.arrays import plain, ticks
from storage.tables.bounds import DAY
from storage.tables.files import UnsupportedTable
from storage.tables.projection import field_id

Partition = tuple[Any, ...]


def split(
    rows: pa.Table, spec: PartitionSpec, schema: Schema
) -> Iterator[tuple[Partition, pa.Table]]:
    """Each partition's values as a manifest holds them, and its rows in their order."""
    if not spec.fields:
        yield (), rows
        return
    struct = rows.to_struct_array().combine_chunks()
    keys = {str(part.field_id): _values(struct, part, schema) for part in spec.fields}
    numbered = pa.table({**keys, "row": pa.arange(0, rows.num_rows)})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    partitions = zip(*(groups[name].to_pylist() for name in keys), strict=True)
    for partition, positions in zip(partitions, groups["row_list"], strict=True):
        yield partition, pa.Table.from_struct_array(struct.take(positions.values))


def _values(rows: pa.StructArray, part: PartitionField, schema: Schema) -> pa.Array:
    if isinstance(part.transform, VoidTransform):
        return pa.nulls(len(rows), pa.int32())
    if (path := _path(rows.type, part.source_id)) is None:
        raise UnsupportedTable(f"Partition field {part.name!r} has no source column.")
    if isinstance(part.transform, UnknownTransform):
        raise UnsupportedTable(f"Partition field {part.name!r} has a transform that is not known.")
    source = plain(pc.struct_field(rows, path))
    if isinstance(part.transform, IdentityTransform):
        return ticks(source)
    if isinstance(part.transform, DayTransform) and pa.types.is_timestamp(source.type):
        return _days(ticks(source))
    values = ticks(part.transform.pyarrow_transform(schema.find_type(part.source_id))(source))
    if pa.types.is_decimal(source.type):
        _require_fit(values, part, schema)
    return values


def _days(microseconds: pa.Array) -> pa.Array:
    """Rounds down. pyiceberg-core puts the last second of a day before 1970 in the next day."""
    days = pc.divide(microseconds, DAY)
    rounded_up = pc.greater(pc.multiply(days, DAY), microseconds)
    return pc.subtract(days, rounded_up.cast(pa.int64())).cast(pa.int32())


def _require_fit(values: pa.Array, part: PartitionField, schema: Schema) -> None:
    """Truncating a negative decimal can add a digit, for which a manifest has no room."""
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        raise BadValue(
            f"the value is too low for partition field {part.name!r}; widen the decimal",
            column=schema.find_column_name(part.source_id),
        ) from None


def _path(struct: pa.StructType, wanted: int) -> list[int] | None:
    for position, field in enumerate(struct):
        if field_id(field) == wanted:
            return [position]
        if pa.types.is_struct(field.type) and (inner := _path(field.type, wanted)):
            return [position, *inner]
    return None
