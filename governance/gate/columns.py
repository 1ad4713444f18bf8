"""An Iceberg schema in the form that `datasets.schema` keeps.

Engines may use types that Carbon's own reader does not know, so nothing is refused here.
"""

from typing import Any

from storage.catalog import Json


def columns_of(schema: Json) -> Json:
    """An identity inside a struct counts as none."""
    names = {field["id"]: field["name"] for field in schema["fields"]}
    ids = schema.get("identifier-field-ids") or ()
    return {
        "columns": [_column(field) for field in schema["fields"]],
        "identity": [names[each] for each in ids] if names.keys() >= set(ids) else [],
    }


def _column(field: Json) -> Json:
    doc = {"doc": field["doc"]} if field.get("doc") else {}
    kind = _without_ids(field["type"])
    return {"name": field["name"], "type": kind, "required": field["required"], **doc}


def _without_ids(kind: Any) -> Any:
    if isinstance(kind, str):
        return kind.replace(" ", "") if kind.startswith("decimal") else kind
    if kind["type"] == "struct":
        return {"type": "struct", "fields": [_column(field) for field in kind["fields"]]}
    parts = ("element",) if kind["type"] == "list" else ("key", "value")
    required = f"{parts[-1]}-required"
    inner = {part: _without_ids(kind[part]) for part in parts}
    return {"type": kind["type"], **inner, required: kind[required]}
