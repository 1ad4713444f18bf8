"""Clearing away the files of writes that did not commit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from pyiceberg.table.metadata import TableMetadata

from storage.errors import CommitUnknown, StorageError, StoreUnavailable
from storage.objects import open_store
from storage.tables.files import file_io, manifests_of, reading
from storage.tables.snapshots import WRITE_ID, Write

logger = logging.getLogger(__name__)


@contextmanager
def removed_on_failure(write: Write) -> Iterator[Write]:
    try:
        yield write
    except CommitUnknown:
        raise
    except StoreUnavailable:
        raise  # deleting would only wait out a second timeout; `discard` can do it later
    except Exception:
        remove_files(write.locations)
        raise


def remove_files(locations: list[str]) -> None:
    try:
        open_store().delete(locations)
    except StorageError as error:
        logger.warning("Left %d uncommitted files behind: %s", len(locations), error)


def discard(metadata: TableMetadata, write_id: UUID) -> int:
    store, root = open_store(), metadata.location.rstrip("/")
    found = {
        location
        for stored in store.list(root)
        for location in [store.location(stored.key)]
        if location.startswith((f"{root}/data/{write_id}", f"{root}/metadata/{write_id}"))
    }
    if found:
        found -= _referenced(metadata, write_id)
        store.delete(found)
    return len(found)


def _referenced(metadata: TableMetadata, write_id: UUID) -> set[str]:
    """Files outlive the snapshot that added them, so the oldest snapshots are read too."""
    io, locations = file_io(), set()
    for snapshot in metadata.snapshots:
        is_own = snapshot.summary and snapshot.summary[WRITE_ID] == str(write_id)
        parent = snapshot.parent_snapshot_id
        if not is_own and (parent is None or metadata.snapshot_by_id(parent)):
            continue
        locations.add(snapshot.manifest_list)
        with reading(snapshot.manifest_list):
            for manifest in manifests_of(snapshot, metadata.location):
                locations.add(manifest.manifest_path)
                locations.update(e.data_file.file_path for e in manifest.fetch_manifest_entry(io))
    return locations
