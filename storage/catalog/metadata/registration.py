"""Checks a metadata file that somebody else wrote, before a table is registered from it."""

from uuid import UUID

from storage.catalog.interface import Json
from storage.catalog.metadata import documents, layouts, properties, schemas
from storage.catalog.metadata.documents import Draft
from storage.catalog.metadata.json_input import JsonObject
from storage.catalog.metadata.snapshot_updates import read_ref, read_snapshot


def check_adopted(text: str, *, metadata_location: str, root: str) -> Json:
    """Every location that the file names must lie inside `root`, and so must the file."""
    document = documents.parse(text)
    metadata, draft = JsonObject(document, "metadata"), Draft(document, root, now_ms=0)
    read_uuid(metadata, "table-uuid")
    draft.check_file(metadata_location, "The metadata file")
    draft.check_folder(document["location"], "The location in the metadata")
    properties.check(document["properties"])
    for name in document["properties"].keys() & properties.LOCATIONS:
        draft.check_folder(document["properties"][name], name)
    _check_definitions(metadata)
    _check_history(metadata, draft)
    return document


def read_uuid(holder: JsonObject, key: str) -> UUID:
    try:
        return UUID(holder.text(key))
    except ValueError:
        holder.refuse(key, "a UUID")


def _check_definitions(metadata: JsonObject) -> None:
    for schema in metadata.children("schemas"):
        schemas.columns(schemas.read_schema(schema))
    for spec in metadata.children("partition-specs"):
        layouts.read_partition_fields(spec.children("fields"))
    for order in metadata.children("sort-orders"):
        layouts.read_sort_fields(order.children("fields"))


def _check_history(metadata: JsonObject, draft: Draft) -> None:
    ids = {read_snapshot(draft, snapshot) for snapshot in metadata.children("snapshots")}
    refs = metadata.child("refs")
    for name in refs.json:
        if read_ref(refs.child(name))["snapshot-id"] not in ids:
            refs.refuse(name, "a ref to one of the snapshots")
    if metadata.json.get("current-snapshot-id") not in (None, -1, *ids):
        metadata.refuse("current-snapshot-id", "the id of one of the snapshots")
    for file in (*metadata.children("statistics"), *metadata.children("partition-statistics")):
        file.long("snapshot-id")
        draft.check_file(file.text("statistics-path"), "A statistics file")
    for entry in metadata.children("snapshot-log"):
        entry.long("timestamp-ms")
        entry.long("snapshot-id")
    for entry in metadata.children("metadata-log"):
        entry.long("timestamp-ms")
        draft.check_file(entry.text("metadata-file"), "An earlier metadata file")
