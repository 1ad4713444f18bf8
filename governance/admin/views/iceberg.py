"""A table's Iceberg tab: its metadata, and code that reads it from an engine."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.template.loader import render_to_string

from governance.access.privileges import visible_datasets
from governance.admin.shortcuts import Request, fragment
from governance.datasets.commits import table_of
from governance.datasets.namespaces import namespace_of
from governance.models import Dataset
from storage.catalog import Json
from storage.rows.shape import current_schema

MAX_SNAPSHOTS = 50
SPARK_PACKAGES = (
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.11.0",
    "org.apache.iceberg:iceberg-aws-bundle:1.11.0",
)


@dataclass(frozen=True)
class Address:
    uri: str
    warehouse: str
    namespace: tuple[str, ...]
    table: str


def has_table(dataset: Dataset) -> bool:
    return hasattr(dataset, "binding") and dataset.binding.table_uuid is not None


def connect(request: Request, dataset: str) -> HttpResponse:
    tables = visible_datasets(request.user).tables().with_related().with_oracle()
    found = get_object_or_404(tables, id=dataset)
    code = {}
    if schema := found.schema:
        levels = namespace_of(schema).levels
        warehouse = f"{found.project.workspace.slug}/{schema.catalog.name}"
        uri = request.build_absolute_uri("/iceberg")
        code = snippets(Address(uri, warehouse, tuple(levels), found.name))
    return fragment(request, "datasets/_connect", dataset=found, snippets=code)


def metadata_of(dataset: Dataset) -> dict[str, Any]:
    table = table_of(dataset)
    metadata, schema = table.loaded.metadata, current_schema(table.loaded.metadata)
    names = {field["id"]: field["name"] for field in schema["fields"]}
    specs = {spec["spec-id"]: spec["fields"] for spec in metadata.get("partition-specs", ())}
    spec = specs.get(metadata.get("default-spec-id")) or metadata.get("partition-spec") or []
    history = sorted(metadata.get("snapshots", ()), key=lambda each: -each["timestamp-ms"])
    return {
        "table": table,
        "format": metadata["format-version"],
        "fields": schema["fields"],
        "identity": schema.get("identifier-field-ids", ()),
        "partitions": [
            (field["name"], field["transform"], names.get(field.get("source-id"), ""))
            for field in spec
        ],
        "properties": sorted(metadata.get("properties", {}).items()),
        "refs": [
            (name, ref["type"], str(ref["snapshot-id"]))
            for name, ref in sorted(metadata.get("refs", {}).items())
        ],
        "snapshots": [_snapshot(each, table.snapshot_id) for each in history[:MAX_SNAPSHOTS]],
        "total": len(history),
    }


def _snapshot(snapshot: Json, current: int | None) -> dict[str, Any]:
    summary = snapshot.get("summary", {})

    def count(name: str) -> int | None:
        text = str(summary.get(name, ""))
        return int(text) if text.isdecimal() else None

    # Writers leave a change of zero out of a summary that has totals.
    unsaid = None if count("total-records") is None else 0
    changed = [count(name) or unsaid for name in ("added-records", "deleted-records")]
    try:
        at = datetime.fromtimestamp(snapshot["timestamp-ms"] / 1000, UTC)
    except (OverflowError, ValueError):  # An engine may send any number.
        at = None
    return {
        "id": str(snapshot["snapshot-id"]),
        "current": snapshot["snapshot-id"] == current,
        "at": at,
        "operation": summary.get("operation"),
        "counts": [*changed, count("total-records"), count("total-data-files")],
    }


def snippets(address: Address) -> dict[str, str]:
    """Code that reads one table from each engine. Names are quoted, and no token is in it."""
    path = (*address.namespace, address.table)
    in_spark = "carbon." + ".".join(_quoted(part, "`") for part in path)
    in_duckdb = (".".join(address.namespace), address.table)
    literals = {"uri": address.uri, "warehouse": address.warehouse, "path": path, "name": in_spark}
    context = {
        "python": {name: repr(value) for name, value in literals.items()},
        "sql": {name: _quoted(getattr(address, name), "'") for name in ("uri", "warehouse")},
        "duckdb_name": ".".join(_quoted(part, '"') for part in in_duckdb),
        "packages": SPARK_PACKAGES,
        "nested": len(address.namespace) > 1,
    }
    return {  # `strip` also takes off the mark of safe HTML, so a page escapes the code.
        engine: render_to_string(f"console/snippets/{engine.lower()}.txt", context).strip()
        for engine in ("PyIceberg", "Spark", "DuckDB")
    }


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark
