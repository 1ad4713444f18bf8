"""Checks that a change of columns keeps stored rows readable, and builds its Iceberg updates."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from storage.catalog.interface import Json
from storage.errors import BadRequest
from storage.messages import _
from storage.rows.types import IcebergType, checked_type, with_ids

_WIDER = {("int", "long"), ("float", "double")}
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")


def check_fields(
    old: Sequence[Json], new: Sequence[Json], identity: Sequence[str] = (), parent: str = ""
) -> None:
    """Refuses an unsafe change. Only a column of the new identity may become required."""
    before = {field["name"]: field for field in old}
    if gone := before.keys() - {field["name"] for field in new}:
        why = _("Column {path!r} cannot be dropped or renamed.")
        raise BadRequest(why.format(path=parent + min(gone)))
    for field in new:
        name, was = field["name"], before.get(field["name"])
        if was is None:
            if field["required"]:
                why = _("The new column {path!r} must be optional.")
                raise BadRequest(why.format(path=parent + name))
            continue
        if field["required"] and not was["required"] and name not in identity:
            why = _("Column {path!r} is optional, and cannot become required.")
            raise BadRequest(why.format(path=parent + name))
        _check_type(was["type"], field["type"], parent + name)


def fits(narrow: IcebergType, wide: IcebergType) -> bool:
    """Whether a column of the first type can become one of the second."""
    try:
        _check_type(narrow, wide, "")
    except BadRequest:
        return False
    return True


def _check_type(old: IcebergType, new: IcebergType, path: str) -> None:
    if isinstance(old, str) or isinstance(new, str) or old["type"] != new["type"]:
        if old != new and not _widens(_name(old), _name(new)):
            why = _(
                "Column {path!r} cannot change from {old} to {new}. An int widens to long, a "
                "float to double, and a decimal to more digits of the same scale."
            )
            raise BadRequest(why.format(path=path, old=_name(old), new=_name(new)))
    elif old.get("key") != new.get("key"):
        raise BadRequest(_("The keys of the map {path!r} cannot change.").format(path=path))
    else:
        check_fields(_members(old), _members(new), parent=f"{path}.")


def _name(kind: IcebergType) -> str:
    return kind if isinstance(kind, str) else str(kind["type"])


def _widens(old: str, new: str) -> bool:
    before, after = _DECIMAL.fullmatch(old), _DECIMAL.fullmatch(new)
    if before and after:
        return before[2] == after[2] and int(before[1]) < int(after[1])
    return (old, new) in _WIDER


def _members(kind: Json) -> list[Json]:
    if kind["type"] == "struct":
        return list(kind["fields"])
    part = "element" if kind["type"] == "list" else "value"
    return [{"name": part, "type": kind[part], "required": kind[f"{part}-required"]}]


def schema_updates(metadata: Json, current: Json, shape: Json) -> list[Json]:
    """Makes the shape the table's schema. The fields of the current one keep their ids."""
    wanted = {"type": "struct", "fields": shape["columns"]}
    fields = _keeping_ids(current, wanted, count(metadata["last-column-id"] + 1))["fields"]
    ids = {field["name"]: field["id"] for field in fields}
    identity = [ids[name] for name in shape["identity"]]
    for known in metadata.get("schemas", ()):
        # Adding a schema that the table once had adds nothing for -1 to refer to.
        same_identity = set(known.get("identifier-field-ids", ())) == set(identity)
        if same_identity and _spelling(known["fields"]) == _spelling(fields):
            return [{"action": "set-current-schema", "schema-id": known["schema-id"]}]
    schema = {"type": "struct", "schema-id": 0, "fields": fields, "identifier-field-ids": identity}
    return [
        {"action": "add-schema", "schema": schema},
        {"action": "set-current-schema", "schema-id": -1},
    ]


def redefining_updates(metadata: Json, current: Json, shape: Json) -> list[Json]:
    """The same for any columns. One that cannot evolve is dropped, and added again as a new one."""
    types = {column["name"]: column["type"] for column in shape["columns"]}
    named = (field for field in current["fields"] if field["name"] in types)
    kept = [f for f in named if fits(checked_type(f["type"], f["name"]), types[f["name"]])]
    layouts = [*metadata.get("partition-specs", ()), *metadata.get("sort-orders", ())]
    used = {each.get("source-id") for layout in layouts for each in layout["fields"]}
    for field in current["fields"]:
        if field not in kept and not used.isdisjoint(_ids_in(field)):
            why = _("The table is partitioned or sorted by {name!r}, so that column must stay.")
            raise BadRequest(why.format(name=field["name"]))
    return schema_updates(metadata, current | {"fields": kept}, shape)


def _ids_in(field: Json) -> Iterator[int]:
    yield field["id"]
    if isinstance(field["type"], dict):
        for member in field["type"].get("fields", ()):
            yield from _ids_in(member)


def _spelling(fields: list[Json]) -> str:
    """Spells fields in one way, since catalogs differ on the space in `decimal(9, 2)`."""
    return re.sub(r"(decimal\(\d+,) ", r"\1", json.dumps(fields, sort_keys=True))


def _keeping_ids(old: Any, new: IcebergType, ids: Iterator[int]) -> Any:
    if old is None or isinstance(new, str):
        return with_ids(new, ids)
    if new["type"] != "struct":
        parts = [part for part in ("element", "key", "value") if part in new]
        return {**old, **new, **{part: _keeping_ids(old[part], new[part], ids) for part in parts}}
    before, fields = {field["name"]: field for field in old["fields"]}, []
    for field in new["fields"]:
        was = before.get(field["name"]) or {"id": next(ids)}
        kept = {key: value for key, value in was.items() if key != "doc"}
        fields.append(kept | field | {"type": _keeping_ids(was.get("type"), field["type"], ids)})
    return {**new, "fields": fields}
