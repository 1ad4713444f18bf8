"""Checks partition specs and sort orders, whose fields each transform one column."""

from collections.abc import Mapping

from storage.catalog.interface import Json
from storage.catalog.metadata.json_input import JsonObject
from storage.catalog.metadata.primitives import can_transform, read_transform
from storage.catalog.metadata.schemas import SchemaField
from storage.errors import BadRequest

FIRST_PARTITION_ID = 1000
UNSORTED = 0


def read_partition_fields(fields: list[JsonObject]) -> list[Json]:
    """Checks the fields. One without an id takes the next, as in format version 1."""
    last_id = FIRST_PARTITION_ID - 1
    for field in fields:
        _read_source(field)
        field.name("name")
        if "field-id" not in field:
            field.json["field-id"] = last_id + 1
        last_id = max(last_id, field.integer("field-id"))
    for key in ("name", "field-id"):
        seen = set()
        for field in fields:
            if field.json[key] in seen:
                raise BadRequest(f"Cannot use partition {key} more than once: {field.json[key]}")
            seen.add(field.json[key])
    return [field.json for field in fields]


def read_sort_fields(fields: list[JsonObject]) -> list[Json]:
    for field in fields:
        _read_source(field)
        field.json["direction"] = field.choice("direction", ("asc", "desc"))
        field.json["null-order"] = field.choice("null-order", ("nulls-first", "nulls-last"))
    return [field.json for field in fields]


def check_sources(fields: list[Json], columns: Mapping[int, SchemaField], kind: str) -> None:
    for field in fields:
        transform, column = field["transform"], columns.get(field["source-id"])
        if transform == "void":  # what version 1 leaves of a field, whose column may be gone too
            continue
        if column is None:
            source = f"{transform}({field['source-id']})"
            raise BadRequest(f"Cannot find source column for {kind} field: {source}")
        if not can_transform(transform, column.type):
            source = f"{column.type} of {column.name}"
            raise BadRequest(f"Invalid source type {source} for transform: {transform}")
        if column.repeated and kind == "partition":
            raise BadRequest(f"Cannot partition by {column.name}: it is inside a list or a map")


def check_partition_names(fields: list[Json], columns: Mapping[int, SchemaField]) -> None:
    ids = {column.name: column.id for column in columns.values()}
    for field in fields:
        source = field["source-id"]
        if source in columns and ids.get(field["name"], source) != source:
            raise BadRequest(f"A partition cannot have the name of another column: {field['name']}")


def same_partitioning(one: list[Json], other: list[Json]) -> bool:
    keys = ("source-id", "transform", "name")
    return [[f[key] for key in keys] for f in one] == [[f[key] for key in keys] for f in other]


def _read_source(field: JsonObject) -> None:
    field.integer("source-id")
    field.json["transform"] = read_transform(field)
