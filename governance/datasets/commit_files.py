"""Reads which manifests and files a commit would add to a table."""

from collections.abc import Iterable, Iterator, Sequence

from storage.catalog import Json, LoadedTable
from storage.objects import contains
from storage.tables.manifests import read_manifest, read_manifest_list
from storage.tables.referenced_files import SnapshotFiles, snapshots


def new_manifests(table: LoadedTable, updates: Sequence[Json]) -> set[str]:
    added = _manifests_in(_added_snapshots(table, updates))
    return added - current_manifests(table) if added else added


def current_manifests(table: LoadedTable) -> set[str]:
    return _manifests_in(each for each in snapshots(table.metadata) if each.current)


def files_in(table: LoadedTable, manifests: set[str]) -> set[str]:
    """Lists the manifests' files. It opens no manifest outside the table: it may be another's."""
    own = (each for each in manifests if contains(table.location, each))
    return {file for each in own for file in read_manifest(each).files}


def _added_snapshots(table: LoadedTable, updates: Sequence[Json]) -> Iterator[SnapshotFiles]:
    """Yields the added snapshots, except those that the catalog will refuse or are encrypted."""
    for update in updates:
        match update:
            case {"action": "add-snapshot", "snapshot": {"key-id": str()}}:
                continue
            case {"action": "add-snapshot", "snapshot": {"manifest-list": str(path)}}:
                if contains(table.location, path):
                    yield SnapshotFiles(False, path, [])
            case {"action": "add-snapshot", "snapshot": {"manifests": list(paths)}}:
                yield SnapshotFiles(False, None, list(map(str, paths)))


def _manifests_in(some: Iterable[SnapshotFiles]) -> set[str]:
    found: set[str] = set()
    for snapshot in some:
        listing = snapshot.manifest_list
        found.update(read_manifest_list(listing).files if listing else snapshot.manifests)
    return found
