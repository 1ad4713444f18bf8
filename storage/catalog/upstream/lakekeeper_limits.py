"""Refuses the types, defaults and refs of Iceberg's spec that Lakekeeper cannot store."""

import re
from collections.abc import Iterator
from typing import Any

from storage.catalog.interface import Json
from storage.catalog.metadata import schemas
from storage.catalog.metadata.documents import MAIN
from storage.catalog.metadata.json_input import JsonObject, copied
from storage.catalog.metadata.primitives import family
from storage.catalog.metadata.snapshot_updates import RETENTION
from storage.errors import Unsupported
from storage.messages import _

_MISSING_TYPES = {"unknown", "variant", "geometry", "geography"}
_NO_DEFAULTS = {"binary", "fixed", "timestamp_ns", "timestamptz_ns"}
_DAY, _TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d(\.\d+)?"
_SPELLINGS = {
    "time": _TIME,
    "timestamp": f"{_DAY}T{_TIME}",
    "timestamptz": rf"{_DAY}T{_TIME}\+00:00",
}


def check_defaults(document: Json) -> None:
    """Refuses a default that Lakekeeper would leave out in silence, so that rows read as null."""
    for field in _fields(document):
        for key in ("initial-default", "write-default"):
            if not _is_kept(field.holder.get(key), field.holder["type"], key):
                why = _(
                    "Lakekeeper would lose the default of the column {name!r}. Leave it out. If it "
                    "is a time in microseconds, write it with seconds, and UTC as +00:00"
                )
                raise Unsupported(why.format(name=field.name))


def check_types(document: Json) -> None:
    """Names the type behind a refusal, which Lakekeeper's own words do not."""
    for field in _fields(document):
        if family(field.type) in _MISSING_TYPES:
            why = _("Lakekeeper has no type {type}. Give the column {name!r} another")
            raise Unsupported(why.format(type=field.type, name=field.name))


def check_refs(document: Json) -> None:
    """Refuses a ref that Lakekeeper would leave out in silence, so that its snapshot expires."""
    for name, ref in document["refs"].items():
        if document["format-version"] == 1 and (name != MAIN or any(map(ref.get, RETENTION))):
            why = _(
                "In format version 1 Lakekeeper would lose the tag or branch {name!r}, or its "
                "retention. Upgrade the table to version 2 first"
            )
            raise Unsupported(why.format(name=name))


def _fields(document: Json) -> Iterator[schemas.SchemaField]:
    """Yields the fields of each schema in a request, or in a table's metadata."""
    changes = [document, *document.get("table-changes", ())]
    updates = [update for change in changes for update in change.get("updates", ())]
    holders = [document, *(each for each in updates if each["action"] == "add-schema")]
    for each in [*document.get("schemas", ()), *(h["schema"] for h in holders if "schema" in h)]:
        schema = schemas.read_schema(JsonObject(copied(each, "schema"), "schema"))
        yield from schemas.columns(schema).values()


def _is_kept(value: Any, kind: str | Json, key: str) -> bool:
    match kind, value:
        case _, None:
            return True
        case str(name), _:
            is_spelled = name not in _SPELLINGS or re.fullmatch(_SPELLINGS[name], str(value))
            return bool(is_spelled) and family(name) not in _NO_DEFAULTS
        case {"element": element}, list(items):
            return all(_is_kept(each, element, key) for each in items)
        case {"key": of_keys, "value": of_values}, {"keys": list(keys), "values": list(values)}:
            parts = (keys, {"element": of_keys}), (values, {"element": of_values})
            return all(_is_kept(*part, key) for part in parts)
        case {"fields": fields}, dict(given):
            # It stores a null for a field that is left out, in place of that field's own default.
            return all(
                _is_kept(given[at], each["type"], key)
                if (at := str(each["id"])) in given
                else each.get(key) is None
                for each in fields
            )
    return False
