"""A data file's columns as the table's are today. Fields are matched by id, never by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from storage.catalog.interface import Json
from storage.rows.arrays import Fitter, build, is_listlike
from storage.rows.types import FIELD_ID
from storage.tables.defaults import initial_default


def field_id(field: pa.Field) -> int | None:
    found = (field.metadata or {}).get(FIELD_ID)
    return None if found is None else int(found)


class Projection(Fitter):
    """`constants` are the file's identity partition values, by the ids of their columns."""

    def __init__(self, constants: Mapping[int, Any]) -> None:
        self._constants = constants

    def absent(self, field: pa.Field, length: int) -> pa.Array:
        if (key := field_id(field)) is not None and key in self._constants:
            constant = self._constants[key]
            value = build([getattr(constant, "bytes", constant)], field.type)
        else:
            value = initial_default(field)
        return value.take(pa.repeat(0, length))

    def sources(self, given: Sequence[pa.Field], wanted: Sequence[pa.Field]) -> list[int | None]:
        positions = {field_id(field): position for position, field in enumerate(given)}
        return [positions.get(field_id(field)) for field in wanted]

    def primitive(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        if kind == pa.uuid():
            return pa.ExtensionArray.from_storage(kind, array)
        return array if array.type == kind else array.cast(kind)


def with_mapped_ids(fields: Sequence[pa.Field], mapping: list[Json]) -> list[pa.Field]:
    """Ids from the table's name mapping, for a file that was written without any."""
    entries = {name: entry for entry in mapping for name in entry["names"]}
    return [_mapped(field, entries.get(field.name, {})) for field in fields]


def _mapped(field: pa.Field, entry: Json) -> pa.Field:
    kind, inner = field.type, entry.get("fields") or []
    if pa.types.is_struct(kind):
        kind = pa.struct(with_mapped_ids(list(kind), inner))
    elif pa.types.is_map(kind):
        parts = [kind.key_field.with_name("key"), kind.item_field.with_name("value")]
        kind = pa.map_(*with_mapped_ids(parts, inner))
    elif is_listlike(kind):
        [element] = with_mapped_ids([kind.value_field.with_name("element")], inner)
        kind = pa.large_list(element) if pa.types.is_large_list(kind) else pa.list_(element)
    metadata = None if entry.get("field-id") is None else {FIELD_ID: str(entry["field-id"])}
    return pa.field(field.name, kind, field.nullable, metadata)
