"""Writes a snapshot's manifests and builds its commit, or deletes its files if it fails."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from itertools import count, takewhile
from typing import Self
from uuid import UUID

from pyiceberg.manifest import (
    DataFile,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest_list,
)
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)

from storage.catalog.interface import Json, TableChange, TableRef
from storage.clock import now_ms
from storage.errors import CommitUnknown, StoreUnavailable
from storage.objects import open_store
from storage.objects.store import delete_quietly
from storage.tables.files import file_io, store_errors
from storage.tables.manifests import (
    ManifestSpec,
    live_entries,
    manifest_spec,
    manifests_of,
    write_entries,
)

WRITE_ID = "carbon.write-id"
MERGE_AT = 32
FULL_MANIFEST_FILES = 1000


def unchanged(metadata: TableMetadata) -> list[Json]:
    """The requirements that the table still has these rows and these columns."""
    current = metadata.current_snapshot()
    at = current.snapshot_id if current else None
    return [
        {"type": "assert-table-uuid", "uuid": str(metadata.table_uuid)},
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": at},
        {"type": "assert-current-schema-id", "current-schema-id": metadata.current_schema_id},
    ]


class SnapshotWriter:
    """Writes the files of one snapshot. As a context manager, it deletes them after a failure.

    Every file is directly under data/ or metadata/, and its name starts with the write's id.
    """

    def __init__(self, metadata: TableMetadata, write_id: UUID) -> None:
        self.id = write_id
        self.locations: list[str] = []
        self.snapshot_id = metadata.new_snapshot_id()
        # A pure append does not depend on the table's rows, so it may follow another's commit.
        self.is_pure_append = False
        self._base = metadata
        # A second try under the same id must not overwrite what the first may have committed.
        self._stem, self._numbers = f"{write_id}-{secrets.token_hex(4)}", count()
        self._manifests: list[ManifestFile] = []
        self._changes = SnapshotSummaryCollector()
        self._operation = Operation.APPEND
        self._kept: list[ManifestFile] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # An unknown commit may need the files. With the store down, `discard` can do it later.
        if isinstance(error, Exception) and not isinstance(error, CommitUnknown | StoreUnavailable):
            delete_quietly(self.locations)

    def new_data_location(self) -> str:
        return self._new_location("data", ".parquet")

    def _new_location(self, folder: str, ending: str) -> str:
        name = f"{self._stem}-{next(self._numbers):05}{ending}"
        self.locations.append(f"{self._base.location.rstrip('/')}/{folder}/{name}")
        return self.locations[-1]

    def add(self, files: list[DataFile]) -> None:
        """Writes the manifest. It inherits its sequence number, so it serves every attempt."""
        if not files:
            return
        spec, schema = manifest_spec(self._base), self._base.schema()
        for file in files:
            self._changes.add_file(file, schema, spec)
        status = ManifestEntryStatus.ADDED
        entries = (
            ManifestEntry.from_args(status=status, snapshot_id=self.snapshot_id, data_file=file)
            for file in files
        )
        self._manifests.append(self._write_manifest(self._base, entries, spec))

    def remove(self, goes: Callable[[DataFile], bool]) -> None:
        """Removes files. Call once, after `add`. The write then holds only for its own base."""
        self._operation = Operation.OVERWRITE if self._manifests else Operation.DELETE
        self._kept = []
        if parent := self._base.current_snapshot():
            for manifest in manifests_of(parent, self._base.location):
                self._kept += self._without(manifest, goes)

    def _without(
        self, manifest: ManifestFile, goes: Callable[[DataFile], bool]
    ) -> list[ManifestFile]:
        entries = live_entries(manifest)
        if not (gone := [entry for entry in entries if goes(entry.data_file)]):
            return [manifest] if entries else []
        spec = manifest_spec(self._base, manifest)
        for entry in gone:
            self._changes.remove_file(entry.data_file, self._base.schema(), spec)
            entry.status = ManifestEntryStatus.DELETED
        if manifest.content == ManifestContent.DELETES:
            return []  # Delete files go only when every file does.
        return [self._write_manifest(self._base, entries, spec)]

    def _write_manifest(
        self, metadata: TableMetadata, entries: Iterable[ManifestEntry], spec: ManifestSpec
    ) -> ManifestFile:
        location = self._new_location("metadata", "-m.avro")
        return write_entries(location, metadata, spec, self.snapshot_id, entries)

    def _merged(self, metadata: TableMetadata, manifests: list[ManifestFile]) -> list[ManifestFile]:
        """Joins the newest small manifests, or a read would fetch one for every append."""

        def is_small(manifest: ManifestFile) -> bool:
            files = (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)
            return (
                manifest.content == ManifestContent.DATA
                and manifest.partition_spec_id == metadata.default_spec_id
                and manifest.added_snapshot_id != self.snapshot_id
                and files < FULL_MANIFEST_FILES
            )

        run = list(takewhile(is_small, manifests))
        enabled = metadata.properties.get("commit.manifest-merge.enabled", "true").lower() == "true"
        if len(run) < MERGE_AT or not enabled:
            return manifests
        entries = [entry for manifest in run[::-1] for entry in live_entries(manifest)]
        spec = manifest_spec(metadata)
        merged = [self._write_manifest(metadata, entries, spec)] if entries else []
        return merged + manifests[len(run) :]

    def append_to(
        self, ref: TableRef, metadata: TableMetadata, properties: Mapping[str, str]
    ) -> TableChange:
        """Writes a manifest list on top of the table as it is now."""
        parent = metadata.current_snapshot()
        parent_id = parent.snapshot_id if parent else None
        sequence_number = metadata.next_sequence_number()
        manifests = list(self._manifests)
        if parent:
            kept = manifests_of(parent, self._base.location) if self._kept is None else self._kept
            manifests += self._merged(metadata, kept)
        location = self._new_location("metadata", "-snap.avro")
        version, own_id = metadata.format_version, self.snapshot_id
        with store_errors(location):
            output = file_io().new_output(location)
            with write_manifest_list(
                version, output, own_id, parent_id, sequence_number, "deflate"
            ) as listing:
                listing.add_manifests(manifests)
        snapshot = {
            "snapshot-id": own_id,
            **({"parent-snapshot-id": parent_id} if parent else {}),
            **({"sequence-number": sequence_number} if version > 1 else {}),
            "timestamp-ms": max(now_ms(), parent.timestamp_ms if parent else 0),
            "manifest-list": location,
            "schema-id": metadata.current_schema_id,
            "summary": self._summary(parent, properties).model_dump(mode="json"),
        }
        main = metadata.refs.get("main")
        retention = main.model_dump(mode="json") if main else {}
        move = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch"}
        updates: list[Json] = [
            {"action": "add-snapshot", "snapshot": snapshot},
            retention | move | {"snapshot-id": own_id},
        ]
        return TableChange(ref, unchanged(metadata), updates)

    def _summary(self, parent: Snapshot | None, properties: Mapping[str, str]) -> Summary:
        own = {**properties, **self._changes.build(), WRITE_ID: str(self.id)}
        summary = Summary(self._operation, **own)
        if parent and not parent.summary:
            return summary  # totals that were not known stay unknown
        return update_snapshot_summaries(summary, parent.summary if parent else None)


def discard(metadata: TableMetadata, write_id: UUID) -> int:
    store, root = open_store(), metadata.location.rstrip("/")
    own = (f"{root}/data/{write_id}", f"{root}/metadata/{write_id}")
    stored = (store.location(each.key) for each in store.list(root))
    if found := {location for location in stored if location.startswith(own)}:
        found -= _referenced(metadata, write_id)
        store.delete(found)
    return len(found)


def _referenced(metadata: TableMetadata, write_id: UUID) -> set[str]:
    """Lists the files of the write's snapshots and of the oldest, which inherit older files."""
    locations = set()
    for snapshot in metadata.snapshots:
        is_own = snapshot.summary and snapshot.summary[WRITE_ID] == str(write_id)
        parent = snapshot.parent_snapshot_id
        if not is_own and (parent is None or metadata.snapshot_by_id(parent)):
            continue
        locations.add(snapshot.manifest_list)
        for manifest in manifests_of(snapshot, metadata.location):
            locations.add(manifest.manifest_path)
            locations.update(entry.data_file.file_path for entry in live_entries(manifest))
    return locations
