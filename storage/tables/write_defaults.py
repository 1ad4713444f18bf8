"""Marks a shape with its table's `write-default`s, so that every reader of rows applies them."""

import json
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from storage.errors import BadValue
from storage.rows.canonical import json_values
from storage.rows.shape import Shape
from storage.rows.stored import read_as
from storage.rows.values import IF_ABSENT
from storage.tables.defaults import has_write_default, write_default


def with_write_defaults(shape: Shape, table: pa.Schema) -> Shape:
    """The shape itself where none of its columns has a default, at any depth."""
    names = [name for name in shape.names if _has_any(table.field(name))]
    if not names:
        return shape
    fields = {field.name: field for field in shape.arrow}
    for name in names:
        field, held = fields[name], table.field(name)
        if pa.types.is_nested(held.type):
            fields[name] = _marked(field, held)
            continue
        # The dataset may declare another type than the table's. A default that has no reading as
        # that type stays as it is, and is refused in the row that needs it.
        value = write_default(held)
        with suppress(BadValue):
            value = read_as(pa.record_batch({name: value}), shape.select([name]))[name]
        fields[name] = _if_absent(field, value)
    return replace(shape, defaulted=pa.schema(fields.values()))


def _has_any(field: pa.Field) -> bool:
    inner = map(field.type.field, range(field.type.num_fields))
    return has_write_default(field) or any(map(_has_any, inner))


def _marked(field: pa.Field, held: pa.Field) -> pa.Field:
    kind, source = field.type, held.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_marked, kind, source))
    elif pa.types.is_map(kind):
        key = _marked(kind.key_field, source.key_field)
        kind = pa.map_(key, _marked(kind.item_field, source.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_marked(kind.value_field, source.value_field))
    field = field.with_type(kind)
    return _if_absent(field, write_default(held)) if has_write_default(held) else field


def _if_absent(field: pa.Field, value: pa.Array) -> pa.Field:
    [as_json] = json_values(value)
    return field.with_metadata({**(field.metadata or {}), IF_ABSENT: json.dumps(as_json)})
