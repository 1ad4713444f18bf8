"""Maps a dataset's declared columns to those of its Iceberg table, and converts between them.

An application's table may give a column another type than the dataset declares, and may have
private columns, such as `__row_id`.
"""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from governance.datasets.columns import is_row_id, private_columns
from governance.models import Dataset
from storage.errors import BadRequest, BadValue
from storage.rows.shape import Column, Shape
from storage.rows.stored_rows import read_as
from storage.tables.table import IcebergTable


class TableMisfit(BadValue):
    """A value in the Iceberg table does not convert to the type that the dataset declares."""


def shared_shape(dataset: Dataset, table: Shape) -> Shape:
    """Returns the columns in which the two sides are compared: the dataset's."""
    declared, held = _declared(dataset, table), _by_name(table)
    columns = (
        held[c.name] if c.json_type and c.name in held and _is_nested(held[c.name]) else c
        for c in declared.columns
    )
    is_shared = table.identity and set(table.identity) <= set(declared.names)
    return Shape(tuple(columns), table.identity if is_shared else declared.identity)


def native_shape(dataset: Dataset, table: Shape) -> Shape:
    """Returns the columns that a native's writers give: the table's, without its private ones.

    Where the table keeps a column as an unrelated type, it is as the dataset declares it.
    """
    declared = _declared(dataset, table)
    known, private = _by_name(declared), private_columns(dataset, table.names)
    columns = (
        c if c.name not in known or _is_nested(c) or _widens(known[c.name], c) else known[c.name]
        for c in table.columns
        if c.name not in private
    )
    shape = Shape(tuple(columns))
    identity = table.identity if table.identity or not private else declared.identity
    if not private.isdisjoint(identity):
        identity = declared.identity
    is_whole = set(identity) <= set(shape.names)
    return replace(shape, identity=identity if is_whole else ()).declared_like(dataset.shape)


def synced_shape(declared: Shape, table: Shape) -> Shape:
    """Adds the dataset's new and wider columns to the table's, and keeps the application's own."""
    keeps_identity = not set(table.identity) <= set(declared.names)
    identity = table.identity if keeps_identity else declared.identity
    columns = _by_name(table)
    for column in declared.columns:
        held = columns.get(column.name) or replace(column, required=False)
        columns[column.name] = Column(
            column.name,
            column.type if _widens(held, column) else held.type,
            column.name in identity or (held.required and column.required),
            column.doc or held.doc,
        )
    return Shape(tuple(columns.values()), identity)


def row_key(table: Shape) -> tuple[str, ...]:
    """Names what tells the table's rows apart: its identity, or else the application's row id."""
    return table.identity or tuple(filter(is_row_id, table.names))[:1]


def scan_as(
    table: IcebergTable, shape: Shape, snapshot_id: int | None = None
) -> pa.RecordBatchReader:
    present = [name for name in shape.names if name in table.shape.names]
    found = table.scan(columns=present or table.shape.names[:1], snapshot_id=snapshot_id)
    return retyped(found, shape)


def retyped(reader: pa.RecordBatchReader, shape: Shape) -> pa.RecordBatchReader:
    """Converts rows to this shape. A null in a required column is left for a comparison to find."""
    relaxed = shape.relaxed()

    def batches() -> Iterator[pa.RecordBatch]:
        with reader:
            for batch in reader:
                try:
                    yield read_as(batch, relaxed)
                except BadValue as error:
                    raise TableMisfit(error.problem, column=error.column) from None

    return pa.RecordBatchReader.from_batches(relaxed.arrow, batches())


def _declared(dataset: Dataset, table: Shape) -> Shape:
    try:
        return Shape.from_json(dataset.shape)
    except BadRequest:
        private = private_columns(dataset, table.names)
        return table.select([name for name in table.names if name not in private] or table.names)


def _widens(old: Column, new: Column) -> bool:
    try:
        Shape((old,)).check_evolution(Shape((replace(new, required=False),)))
    except BadRequest:
        return False
    return True


def _by_name(shape: Shape) -> dict[str, Column]:
    return {column.name: column for column in shape.columns}


def _is_nested(column: Column) -> bool:
    return not isinstance(column.type, str)
