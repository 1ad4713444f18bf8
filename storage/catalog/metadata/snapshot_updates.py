"""Applies updates to snapshots, and to the refs, statistics and log that point at them."""

from collections.abc import Container

from storage.catalog.interface import Json
from storage.catalog.metadata.documents import MAIN, Draft
from storage.catalog.metadata.json_input import JsonObject
from storage.errors import BadRequest, CommitConflict

# Java refuses to load a table whose log runs backwards, or ahead of its last update, by more.
CLOCK_SKEW_MS = 60_000

_OPERATIONS = ("append", "replace", "overwrite", "delete")
_BRANCH_RETENTION = {"min-snapshots-to-keep": 32, "max-snapshot-age-ms": 64}
RETENTION = {**_BRANCH_RETENTION, "max-ref-age-ms": 64}


def add_snapshot(draft: Draft, update: JsonObject) -> None:
    snapshot = update.child("snapshot")
    snapshot_id = read_snapshot(draft, snapshot)
    if snapshot_id in draft.snapshots:
        raise BadRequest(f"Snapshot already exists for id: {snapshot_id}")
    if draft.version >= 2:
        _advance_sequence_number(draft, snapshot)
    elif snapshot.json.get("sequence-number"):
        # After an upgrade it would be ahead of the table's, which starts at 0.
        snapshot.refuse("sequence-number", "0 in format version 1")
    if draft.version >= 3:
        _advance_row_id(draft, snapshot)
    draft.snapshots[snapshot_id] = snapshot.json
    draft.added_snapshots.add(snapshot_id)
    draft.changed = True


def set_snapshot_ref(draft: Draft, update: JsonObject) -> None:
    name, ref = update.name("ref-name"), read_ref(update)
    snapshot_id = ref["snapshot-id"]
    if snapshot_id not in draft.snapshots:
        raise BadRequest(f"Cannot set {name} to unknown snapshot: {snapshot_id}")
    if name == MAIN and ref["type"] != "branch":
        raise BadRequest(f"Cannot set {MAIN} to a tag, it must be a branch")
    if draft.document["refs"].get(name) == ref:
        return
    draft.document["refs"][name] = ref
    draft.changed = True
    if name == MAIN:
        _log_current(draft, snapshot_id)


def remove_snapshot_ref(draft: Draft, update: JsonObject) -> None:
    if draft.document["refs"].pop(update.text("ref-name"), None):
        draft.changed = True


def remove_snapshots(draft: Draft, update: JsonObject) -> None:
    ids = draft.snapshots.keys() & update.integers("snapshot-ids", bits=64)
    if not ids:
        return
    for snapshot_id in ids:
        del draft.snapshots[snapshot_id]
    refs = draft.document["refs"]
    draft.put("refs", {name: ref for name, ref in refs.items() if ref["snapshot-id"] not in ids})
    _forget(draft, "statistics", ids)
    _forget(draft, "partition-statistics", ids)
    draft.changed = draft.removed_snapshots = True


def set_statistics(draft: Draft, update: JsonObject) -> None:
    file = update.child("statistics")
    file.long("file-footer-size-in-bytes", least=0)
    for blob in file.children("blob-metadata"):
        blob.text("type")
        blob.long("snapshot-id")
        blob.long("sequence-number")
        blob.integers("fields")
        if "properties" in blob:
            blob.text_map("properties")
        _drop_nulls(blob, "properties")
    _set_file(draft, "statistics", file)


def set_partition_statistics(draft: Draft, update: JsonObject) -> None:
    _set_file(draft, "partition-statistics", update.child("partition-statistics"))


def remove_statistics(key: str, draft: Draft, update: JsonObject) -> None:
    _forget(draft, key, {update.long("snapshot-id")})


def settle_snapshots(draft: Draft) -> None:
    """Writes the snapshots back, and leaves in their log only what time travel can rely on."""
    if not (draft.added_snapshots or draft.removed_snapshots):
        return
    document = draft.document
    document["snapshots"] = list(draft.snapshots.values())
    current = document["refs"].get(MAIN, {}).get("snapshot-id")
    # No reader ever saw a snapshot that came and went within this commit.
    unseen = draft.added_snapshots - {current}
    if not (unseen or draft.removed_snapshots):
        return
    log: list[Json] = []
    for entry in document["snapshot-log"]:
        if entry["snapshot-id"] not in draft.snapshots:
            if draft.removed_snapshots:
                log.clear()  # with a gap, the entry before it would seem current for too long
        elif entry["snapshot-id"] not in unseen:
            log.append(entry)
    document["snapshot-log"] = log


def read_snapshot(draft: Draft, snapshot: JsonObject) -> int:
    longs = ("parent-snapshot-id", "sequence-number", "first-row-id", "added-rows")
    _drop_nulls(snapshot, *longs, "schema-id", "key-id", "summary", "manifest-list", "manifests")
    snapshot.long("timestamp-ms", least=0)
    for key in longs:
        if key in snapshot:
            snapshot.long(key, least=None if key == "parent-snapshot-id" else 0)
    if "first-row-id" in snapshot:
        snapshot.long("added-rows")
    if "schema-id" in snapshot:
        snapshot.integer("schema-id")
    if "key-id" in snapshot:
        snapshot.text("key-id")
    if "summary" in snapshot:
        operation = snapshot.child("summary").choice("operation", _OPERATIONS)
        snapshot.json["summary"] = snapshot.text_map("summary") | {"operation": operation}
    if "manifests" in snapshot:
        for manifest in snapshot.texts("manifests"):
            draft.check_file(manifest, "A manifest")
    if "manifest-list" in snapshot or "manifests" not in snapshot or draft.version > 1:
        draft.check_file(snapshot.text("manifest-list"), "A manifest list")
    if snapshot.long("snapshot-id") == -1:
        snapshot.refuse("snapshot-id", "an id (-1 means no snapshot)")
    return snapshot.long("snapshot-id")


def _advance_sequence_number(draft: Draft, snapshot: JsonObject) -> None:
    number = snapshot.json.get("sequence-number", 0)
    last = draft.document.get("last-sequence-number", 0)
    if number <= last and "parent-snapshot-id" in snapshot:
        older = f"sequence number {number} older than last sequence number {last}"
        raise _stale(f"Cannot add snapshot with {older}")
    draft.document["last-sequence-number"] = max(number, last)


def _advance_row_id(draft: Draft, snapshot: JsonObject) -> None:
    first, next_id = snapshot.long("first-row-id"), draft.document.get("next-row-id", 0)
    if first < next_id:
        behind = f"first-row-id is behind table next-row-id: {first} < {next_id}"
        raise _stale(f"Cannot add a snapshot, {behind}")
    end = first + snapshot.long("added-rows")
    if end >= 1 << 63:
        snapshot.refuse("added-rows", "small enough for row ids to fit in 64 bits")
    draft.document["next-row-id"] = end


def _stale(problem: str) -> CommitConflict:
    """The writer built on an older state, and can succeed once it has refreshed."""
    return CommitConflict(f"Validation failed, please retry: {problem}")


def read_ref(update: JsonObject) -> Json:
    kind = update.choice("type", ("branch", "tag"))
    ref: Json = {"snapshot-id": update.long("snapshot-id"), "type": kind}
    for key, bits in RETENTION.items():
        if key in update:
            if kind == "tag" and key in _BRANCH_RETENTION:
                raise BadRequest(f"Tags do not support setting {key}")
            ref[key] = update.integer(key, bits=bits, least=1)
    return ref


def _log_current(draft: Draft, snapshot_id: int) -> None:
    log = draft.document["snapshot-log"]
    is_new = snapshot_id in draft.added_snapshots
    at = draft.snapshots[snapshot_id]["timestamp-ms"] if is_new else draft.now_ms
    if (ahead := at - draft.now_ms) >= CLOCK_SKEW_MS:
        when = f"{ahead // 1000} s in the future"
    elif log and (behind := log[-1]["timestamp-ms"] - at) >= CLOCK_SKEW_MS:
        when = f"{behind // 1000} s before the last entry of the snapshot log"
    else:
        log.append({"timestamp-ms": at, "snapshot-id": snapshot_id})
        return
    raise BadRequest(f"Snapshot {snapshot_id} is dated {when}: check the writer's clock")


def _set_file(draft: Draft, key: str, file: JsonObject) -> None:
    snapshot_id = file.long("snapshot-id")
    file.long("file-size-in-bytes", least=0)
    draft.check_file(file.text("statistics-path"), "A statistics file")
    others = [known for known in draft.document[key] if known["snapshot-id"] != snapshot_id]
    draft.put(key, [*others, file.json])


def _forget(draft: Draft, key: str, ids: Container[int]) -> None:
    draft.put(key, [file for file in draft.document[key] if file["snapshot-id"] not in ids])


def _drop_nulls(shape: JsonObject, *keys: str) -> None:
    # Java's parser takes an absent field, but not a null one.
    for key in keys:
        if key not in shape:
            shape.json.pop(key, None)
