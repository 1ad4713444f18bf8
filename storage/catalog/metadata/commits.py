"""Makes the next metadata document, for a new table or for a commit to one."""

from collections.abc import Sequence
from uuid import UUID

from storage import clock
from storage.catalog.interface import Json, LoadedTable, TableChange
from storage.catalog.metadata import documents, layouts, properties, schemas
from storage.catalog.metadata.definition_updates import LAST_ADDED, check_definitions_agree
from storage.catalog.metadata.documents import Draft
from storage.catalog.metadata.json_input import JsonObject, copied, json_objects
from storage.catalog.metadata.requirements import check_requirements
from storage.catalog.metadata.snapshot_updates import settle_snapshots
from storage.catalog.metadata.updates import apply_update

DEFAULT_VERSION = 2
DEFAULT_PROPERTIES = {"write.parquet.compression-codec": "zstd"}


def new_table(definition: Json, *, uuid: UUID, location: str, now_ms: int) -> Json:
    """Builds metadata from a `CreateTableRequest`, with fresh ids. Its location is ignored."""
    request = JsonObject(copied(definition, "request"), "request")
    asked = request.text_map("properties") if "properties" in request else {}
    version = properties.integer(asked, "format-version", DEFAULT_VERSION)
    kept = {name: value for name, value in asked.items() if name not in properties.RESERVED}
    schema = schemas.read_schema(request.child("schema"))
    partition = layouts.read_partition_fields(_fields(request, "partition-spec"))
    order = layouts.read_sort_fields(_fields(request, "write-order"))

    columns = schemas.columns(schema)
    layouts.check_sources(partition, columns, "partition")
    layouts.check_sources(order, columns, "sort")
    fresh = schemas.assign_fresh_ids(schema)
    for field in (*partition, *order):
        field["source-id"] = fresh.get(field["source-id"], 0)  # only a void field can lack one
    for field_id, field in enumerate(partition, layouts.FIRST_PARTITION_ID):
        field["field-id"] = field_id

    draft = Draft(documents.empty(version, str(uuid), location), location, now_ms)
    updates = [
        {"action": "add-schema", "schema": schema},
        {"action": "set-current-schema", "schema-id": LAST_ADDED},
        {"action": "add-spec", "spec": {"fields": partition}},
        {"action": "set-default-spec", "spec-id": LAST_ADDED},
        {"action": "add-sort-order", "sort-order": {"fields": order}},
        {"action": "set-default-sort-order", "sort-order-id": LAST_ADDED},
        {"action": "set-properties", "updates": DEFAULT_PROPERTIES | kept},
    ]
    for update in json_objects(updates, "request"):
        apply_update(draft, update)
    return _finish(draft)


def staged_table(updates: Sequence[Json], *, uuid: UUID, location: str, now_ms: int) -> Json:
    """Builds metadata from the updates that end a staged create, which describe it all."""
    given = json_objects(copied(updates, "updates"), "updates")
    upgrades = (each for each in given if each.json.get("action") == "upgrade-format-version")
    versions = (upgrade.integer("format-version") for upgrade in upgrades)
    empty = documents.empty(next(versions, DEFAULT_VERSION), str(uuid), location)
    draft = Draft(empty, location, now_ms)
    for update in given:
        apply_update(draft, update)
    return _finish(draft)


def apply_commit(
    before: str | Json,
    requirements: Sequence[Json],
    updates: Sequence[Json],
    *,
    metadata_location: str,
    root: str,
    now_ms: int,
) -> Json | None:
    """The document that follows `before`, or None if the updates change nothing.

    `before` is stored at `metadata_location`. Each location in the updates must lie inside `root`.
    """
    document = documents.parse(before) if isinstance(before, str) else documents.editable(before)
    check_requirements(document, json_objects(copied(requirements, "requirements"), "requirements"))
    last_updated = document["last-updated-ms"]
    draft = Draft(document, root, max(now_ms, last_updated))  # servers' clocks differ
    for update in json_objects(copied(updates, "updates"), "updates"):
        apply_update(draft, update)
    if not draft.changed:
        return None
    _log_previous(document, {"timestamp-ms": last_updated, "metadata-file": metadata_location})
    return _finish(draft)


def apply_change(change: TableChange, table: LoadedTable) -> Json | None:
    """Calls `apply_commit` for a loaded table, at the present time."""
    return apply_commit(
        table.metadata,
        change.requirements,
        change.updates,
        metadata_location=table.metadata_location,
        root=table.location,
        now_ms=clock.now_ms(),
    )


def in_order(changes: Sequence[TableChange], base: LoadedTable) -> TableChange:
    """Joins changes to one table into one, for a caller who keeps other writers out.

    The requirements of each are checked here, against what those before it would leave.
    """
    first, *others = changes
    updates = list(first.updates)
    for change in others:
        so_far = apply_change(TableChange(base.ref, first.requirements, updates), base)
        requirements = json_objects(list(change.requirements), "requirements")
        check_requirements(so_far or documents.editable(base.metadata), requirements)
        updates += change.updates
    return TableChange(base.ref, first.requirements, updates, base)


def _log_previous(document: Json, entry: Json) -> None:
    log, settings = document["metadata-log"], document["properties"]
    log.append(entry)
    if len(log) > (kept := properties.previous_versions_max(settings)):
        if properties.deletes_after_commit(settings):
            kept -= kept // 5  # So that one request to the store deletes many commits' files.
        del log[:-kept]


def _fields(request: JsonObject, key: str) -> list[JsonObject]:
    return request.child(key).children("fields") if key in request else []


def _finish(draft: Draft) -> Json:
    check_definitions_agree(draft)
    settle_snapshots(draft)
    documents.derive_fields(draft.document)
    draft.document["last-updated-ms"] = draft.now_ms
    return draft.document
