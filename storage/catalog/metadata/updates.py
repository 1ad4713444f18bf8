"""Applies each table update of the Iceberg REST spec, chosen by its action."""

from base64 import b64decode
from collections.abc import Callable
from functools import partial

from storage.catalog.metadata import definition_updates, properties, snapshot_updates
from storage.catalog.metadata.documents import LATEST_VERSION, ORDERS, SCHEMAS, SPECS, Draft
from storage.catalog.metadata.json_input import JsonObject
from storage.catalog.metadata.snapshot_updates import remove_statistics
from storage.errors import BadRequest


def apply_update(draft: Draft, update: JsonObject) -> None:
    unknown = "a table update of the Iceberg REST spec"
    apply = ACTIONS.get(update.text("action")) or update.refuse("action", unknown)
    apply(draft, update)


def assign_uuid(draft: Draft, update: JsonObject) -> None:
    # The database knows a table by its UUID, so a new one would cut it from its dataset.
    current = draft.document.get("table-uuid") or ""
    if update.text("uuid").lower() != current.lower():
        raise BadRequest(f"Cannot reassign the UUID of table {current}")


def upgrade_format_version(draft: Draft, update: JsonObject) -> None:
    version = update.integer("format-version")
    if version > LATEST_VERSION:
        versions = f"v{version} (supported: v{LATEST_VERSION})"
        raise BadRequest(f"Cannot upgrade table to unsupported format version: {versions}")
    if version < draft.version:
        raise BadRequest(f"Cannot downgrade v{draft.version} table to v{version}")
    draft.put("format-version", version)


def set_location(draft: Draft, update: JsonObject) -> None:
    location = update.text("location")
    draft.check_folder(location, "A new location")
    draft.put("location", location.removesuffix("/"))


def set_properties(draft: Draft, update: JsonObject) -> None:
    changes = update.text_map("updates")
    properties.check(changes)
    for name in properties.LOCATIONS:
        if name in changes:
            draft.check_folder(changes[name], name)
    draft.put("properties", {**draft.document["properties"], **changes})


def remove_properties(draft: Draft, update: JsonObject) -> None:
    removed, current = set(update.texts("removals")), draft.document["properties"]
    draft.put("properties", {name: value for name, value in current.items() if name not in removed})


def add_encryption_key(draft: Draft, update: JsonObject) -> None:
    key = update.child("encryption-key")
    key_id = key.text("key-id")
    try:
        b64decode(key.text("encrypted-key-metadata"), validate=True)
    except ValueError:
        raise BadRequest(f"{key.path}.encrypted-key-metadata must be base64") from None
    if "encrypted-by-id" in key:
        key.text("encrypted-by-id")
    if "properties" in key:
        key.text_map("properties")
    keys = draft.document.get("encryption-keys") or []
    if all(known["key-id"] != key_id for known in keys):
        draft.put("encryption-keys", [*keys, {k: v for k, v in key.json.items() if v is not None}])


def remove_encryption_key(draft: Draft, update: JsonObject) -> None:
    key_id = update.text("key-id")
    if keys := draft.document.get("encryption-keys"):
        draft.put("encryption-keys", [known for known in keys if known["key-id"] != key_id])


ACTIONS: dict[str, Callable[[Draft, JsonObject], None]] = {
    "assign-uuid": assign_uuid,
    "upgrade-format-version": upgrade_format_version,
    "set-location": set_location,
    "set-properties": set_properties,
    "remove-properties": remove_properties,
    "add-encryption-key": add_encryption_key,
    "remove-encryption-key": remove_encryption_key,
    "add-schema": definition_updates.add_schema,
    "set-current-schema": partial(definition_updates.choose, SCHEMAS, "schema-id"),
    "remove-schemas": partial(definition_updates.remove, SCHEMAS, "current schema"),
    "add-spec": definition_updates.add_spec,
    "set-default-spec": partial(definition_updates.choose, SPECS, "spec-id"),
    "remove-partition-specs": partial(definition_updates.remove, SPECS, "default partition spec"),
    "add-sort-order": definition_updates.add_sort_order,
    "set-default-sort-order": partial(definition_updates.choose, ORDERS, "sort-order-id"),
    "add-snapshot": snapshot_updates.add_snapshot,
    "remove-snapshots": snapshot_updates.remove_snapshots,
    "set-snapshot-ref": snapshot_updates.set_snapshot_ref,
    "remove-snapshot-ref": snapshot_updates.remove_snapshot_ref,
    "set-statistics": snapshot_updates.set_statistics,
    "remove-statistics": partial(remove_statistics, "statistics"),
    "set-partition-statistics": snapshot_updates.set_partition_statistics,
    "remove-partition-statistics": partial(remove_statistics, "partition-statistics"),
}
