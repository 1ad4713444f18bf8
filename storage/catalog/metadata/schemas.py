"""Checks schemas, finds their columns by id, and gives those of a new table fresh ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from storage.catalog.interface import Json
from storage.catalog.metadata import primitives
from storage.catalog.metadata.json_input import JsonObject
from storage.errors import BadRequest

MAX_DEPTH = 50
MAX_FIELD_ID = 2_147_483_447  # higher ids belong to metadata columns


@dataclass(frozen=True)
class SchemaField:
    """A field at any depth, a list's element, or a map's key or value."""

    id: int
    name: str
    type: str
    always_present: bool
    repeated: bool
    holder: Json  # The struct's field, or else the list or the map.


def read_schema(schema: JsonObject) -> Json:
    """Checks a schema and settles its spelling, in place."""
    schema.choice("type", ("struct",))
    _read_nested(schema, depth=1)
    by_id = columns(schema.json)
    key = "identifier-field-ids"
    identifiers = schema.integers(key) if key in schema else []
    for field_id in identifiers:
        _check_identifier(field_id, by_id.get(field_id))
    schema.json.pop(key, None)
    if identifiers:
        schema.json[key] = list(dict.fromkeys(identifiers))
    return schema.json


def columns(schema: Json) -> dict[int, SchemaField]:
    by_id: dict[int, SchemaField] = {}
    names = set()
    for column in _walk(schema, "", present=True, repeated=False):
        if first := by_id.get(column.id):
            raise BadRequest(f"Invalid schema: {first.name} and {column.name} share id {column.id}")
        if column.name in names:
            raise BadRequest(f"Invalid schema: multiple fields for name {column.name}")
        by_id[column.id] = column
        names.add(column.name)
    return by_id


def check_format_version(schema: Json, version: int) -> None:
    if version >= 3:
        return
    for column in columns(schema).values():
        if primitives.family(column.type) in primitives.SINCE_V3:
            problem = f"Invalid type for {column.name}: {column.type}"
        elif "initial-default" in column.holder:
            problem = f"Invalid initial default for {column.name}: a non-null default"
        else:
            continue
        raise BadRequest(f"Invalid schema for v{version}: {problem} is not supported until v3")


def same_schema(one: Json, other: Json) -> bool:
    ours, theirs = (set(each.get("identifier-field-ids", ())) for each in (one, other))
    return bool(one["fields"] == other["fields"]) and ours == theirs


def assign_fresh_ids(schema: Json) -> dict[int, int]:
    """Renumbers from 1, a type's own members before theirs. Returns new ids by old."""
    fresh: dict[int, int] = {}

    def renumber(nested: Json) -> None:
        members = _members(nested)
        for member in members:
            old = member.holder[member.id_key]
            member.holder[member.id_key] = fresh[old] = len(fresh) + 1
        for member in members:
            if isinstance(member.type, dict):
                renumber(member.type)

    renumber(schema)
    if "identifier-field-ids" in schema:
        schema["identifier-field-ids"] = [fresh[old] for old in schema["identifier-field-ids"]]
    return fresh


@dataclass(frozen=True)
class _Member:
    holder: Json
    id_key: str
    name: str
    type: Any
    required: bool


def _members(nested: Json) -> list[_Member]:
    if nested["type"] == "struct":
        return [_Member(f, "id", f["name"], f["type"], f["required"]) for f in nested["fields"]]
    return [
        _Member(nested, f"{part}-id", part, nested[part], nested.get(f"{part}-required", True))
        for part in _parts(nested["type"])
    ]


def _parts(kind: str) -> tuple[str, ...]:
    return ("element",) if kind == "list" else ("key", "value")


def _walk(nested: Json, path: str, *, present: bool, repeated: bool) -> Iterator[SchemaField]:
    repeated = repeated or nested["type"] != "struct"
    for member in _members(nested):
        holder, name, always = member.holder, path + member.name, present and member.required
        kind = _type_name(member.type)
        yield SchemaField(holder[member.id_key], name, kind, always, repeated, holder)
        if isinstance(member.type, dict):
            yield from _walk(member.type, f"{name}.", present=always, repeated=repeated)


def _type_name(type_json: Any) -> str:
    return str(type_json["type"] if isinstance(type_json, dict) else type_json)


def _read_nested(nested: JsonObject, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BadRequest(f"Invalid schema: types are nested more than {MAX_DEPTH} deep")
    kind = nested.json["type"] = nested.choice("type", sorted(primitives.NESTED))
    if kind == "struct":
        for field in nested.children("fields"):
            _read_field(field, depth)
        return
    for part in _parts(kind):
        _read_id(nested, f"{part}-id")
        _read_type(nested, part, depth)
        if part != "key":
            nested.flag(f"{part}-required")


def _read_field(field: JsonObject, depth: int) -> None:
    _read_id(field, "id")
    field.name("name")
    type_name = _read_type(field, "type", depth)
    if field.flag("required") and type_name == "unknown":
        field.refuse("required", "false for the type unknown")
    for key in ("doc", "initial-default", "write-default"):
        if key not in field:
            field.json.pop(key, None)
        elif key == "doc":
            field.text(key)
        elif not primitives.is_value_of(type_name, field.json[key]):
            field.refuse(key, f"a default for the type {type_name}")


def _read_type(holder: JsonObject, key: str, depth: int) -> str:
    if isinstance(holder.json.get(key), dict):
        _read_nested(holder.child(key), depth + 1)
    else:
        holder.json[key] = primitives.read_primitive(holder, key)
    return _type_name(holder.json[key])


def _read_id(holder: JsonObject, key: str) -> None:
    if holder.integer(key) > MAX_FIELD_ID:
        holder.refuse(key, f"at most {MAX_FIELD_ID}")


def _check_identifier(field_id: int, column: SchemaField | None) -> None:
    if column is None:
        problem = "field does not exist"
        raise BadRequest(f"Cannot add fieldId {field_id} as an identifier field: {problem}")
    if column.type in primitives.NESTED | {"variant"}:
        problem = "not a primitive type field"
    elif column.type in ("float", "double"):
        problem = "must not be float or double field"
    elif column.repeated:
        problem = "must not be nested in a list or a map"
    elif not column.always_present:
        problem = "not a required field"
    else:
        return
    raise BadRequest(f"Cannot add field {column.name} as an identifier field: {problem}")
