"""Builds the commit that replaces each head that holds erased rows, and removes the old snapshots.

It uses only the updates of the REST spec, so it works with any catalog.
"""

from collections.abc import Iterator, Mapping
from itertools import count
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import ManifestContent, ManifestEntryStatus
from pyiceberg.table.snapshots import Snapshot

from storage.catalog.interface import Json, TableChange
from storage.clock import now_ms
from storage.tables.data_files import DataFileWriter
from storage.tables.delete_index import ScanTask
from storage.tables.entries import ContentFile, Entry, Manifest
from storage.tables.erasure.search import Found, TableSearch
from storage.tables.expiry import refs_of, refs_unmoved, removing_statistics
from storage.tables.lineage import with_lineage
from storage.tables.manifest_writer import (
    manifest_spec,
    rewrite_manifest,
    write_manifest,
    write_manifest_list,
)
from storage.tables.manifests import live_entries, manifests_of
from storage.tables.scan import FileScan, plan
from storage.tables.snapshots import WRITE_ID
from storage.tables.summaries import summary_counts


def erasing_change(search: TableSearch, found: Found, summary: Mapping[str, str]) -> TableChange:
    """Writes the new snapshots' files. `summary` goes on each of them."""
    table, writer = search.table.loaded, _HeadWriter(search, found, summary)
    document, refs = table.metadata, refs_of(table.metadata)
    heads = {each.snapshot_id: each for each in found.refs.values()}
    successors = {at: writer.replace(head) for at, head in heads.items()}
    # One time for all: Lakekeeper refuses a commit whose snapshots are over a minute apart.
    dated = {"timestamp-ms": max([now_ms(), *(each.timestamp_ms for each in heads.values())])}
    updates: list[Json] = [
        *({"action": "add-snapshot", "snapshot": each | dated} for each in successors.values()),
        *(
            refs[name]
            | {"action": "set-snapshot-ref", "ref-name": name}
            | {"snapshot-id": successors[head.snapshot_id]["snapshot-id"]}
            for name, head in found.refs.items()
        ),
        # Statistics may describe a partition or a value long after its rows have gone.
        *removing_statistics(document),
        {"action": "remove-snapshots", "snapshot-ids": [s.snapshot_id for s in found.snapshots]},
    ]
    schema_id = search.metadata.current_schema_id
    same_columns = {"type": "assert-current-schema-id", "current-schema-id": schema_id}
    return TableChange(table.ref, [*refs_unmoved(document), same_columns], updates, table)


class _HeadWriter:
    """Writes snapshots that have no parent, no delete file and no entry for a removed file.

    With no parent, an engine that began before cannot validate its changes, and has to start again.
    """

    def __init__(self, search: TableSearch, found: Found, summary: Mapping[str, str]) -> None:
        self._search, self._found, self._metadata = search, found, search.metadata
        self._id, self._numbers = uuid4(), count()
        self._summary = {**summary, WRITE_ID: str(self._id)}
        self._sequence_numbers = count(self._metadata.next_sequence_number())
        self._next_row_id: int = search.table.loaded.metadata.get("next-row-id") or 0
        self._schema = with_lineage(self._metadata, search.table.file_schema)
        self._scan = FileScan(self._metadata, self._schema)

    def replace(self, head: Snapshot) -> Json:
        """Returns a snapshot with the head's rows, less the erased ones. It has no time yet."""
        snapshot_id, version = self._metadata.new_snapshot_id(), self._metadata.format_version
        tasks = plan(self._metadata, head, None)
        going = [task for task in tasks if self._must_be_rewritten(task)]
        paths = {task.file.file_path for task in going}
        writer = DataFileWriter(
            self._metadata, self._schema, lambda: self._new_location("data", ".parquet")
        )
        added = writer.write(self._remaining_rows(going))
        manifests = [*self._adding(added, snapshot_id), *self._keeping(head, paths)]
        files = [*added, *(task.file for task in tasks if task.file.file_path not in paths)]
        snapshot: Json = {
            "snapshot-id": snapshot_id,
            **({"sequence-number": next(self._sequence_numbers)} if version > 1 else {}),
            **({"first-row-id": self._next_row_id} if version > 2 else {}),
            "manifest-list": self._new_location("metadata", "-snap.avro"),
            "schema-id": self._metadata.current_schema_id,
            "summary": {"operation": "overwrite", **self._summary, **_totals(files)},
        }
        row_ids = write_manifest_list(snapshot["manifest-list"], version, snapshot, manifests)
        self._next_row_id += row_ids
        return snapshot | ({"added-rows": row_ids} if version > 2 else {})

    def _must_be_rewritten(self, task: ScanTask) -> bool:
        if task.file.file_path in self._found.files:
            return True
        return bool(task.delete_files) and len(self._scan.deleted_positions(task)) > 0

    def _remaining_rows(self, tasks: list[ScanTask]) -> Iterator[pa.RecordBatch]:
        for batch in self._scan.batches(tasks):
            yield batch.filter(pc.invert(self._search.rows.mask(self._search.as_matched(batch))))

    def _adding(self, files: list[ContentFile], snapshot_id: int) -> Iterator[Manifest]:
        if files:
            entries = [Entry.of(ManifestEntryStatus.ADDED, snapshot_id, file) for file in files]
            spec = manifest_spec(self._metadata, self._metadata.default_spec_id)
            location = self._new_location("metadata", "-m.avro")
            yield write_manifest(location, self._metadata, spec, snapshot_id, entries)

    def _keeping(self, head: Snapshot, going: set[str]) -> Iterator[Manifest]:
        for manifest in manifests_of(head, self._metadata.location):
            if manifest.content == ManifestContent.DELETES:
                continue
            live = live_entries(manifest)
            kept = [entry for entry in live if entry.data_file.file_path not in going]
            if len(kept) == len(live) and manifest.manifest_path not in self._found.manifests:
                yield manifest
            elif kept:
                location = self._new_location("metadata", "-m.avro")
                yield rewrite_manifest(location, self._metadata, manifest, kept)

    def _new_location(self, folder: str, ending: str) -> str:
        name = f"{self._id}-{next(self._numbers):05}{ending}"
        return f"{self._metadata.location.rstrip('/')}/{folder}/{name}"


def _totals(files: list[ContentFile]) -> dict[str, str]:
    counts = summary_counts(None, files, [])
    return {name: figure for name, figure in counts.items() if name.startswith("total-")}
