"""Lists every file that a table references, and finds which of them are lost."""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from heapq import merge
from typing import Self

from django.utils import timezone

from governance.census.counters import batches, member_hash
from governance.census.manifest_cache import MANIFESTS, CachedManifests, ManifestCache
from governance.models import Manifest
from storage.catalog import DroppedTable, Json, LoadedTable, Occupant, metadata
from storage.errors import NoSuchObject
from storage.messages import _
from storage.objects import open_store
from storage.tables.files import CorruptFile
from storage.tables.manifests import ManifestContents, read_manifest, read_manifest_list
from storage.tables.referenced_files import auxiliary_files, canonical, normalized, snapshots

READ_AT_ONCE = 8
MAX_EXAMPLES = 5

AnyTable = LoadedTable | DroppedTable | Occupant
ManifestReader = Callable[[str], ManifestContents]


class FileRole(IntEnum):
    DATA = 1
    METADATA = 2
    AUXILIARY = 3  # The table can be read without it.


@dataclass
class TableFiles:
    """Holds the names of a table's metadata files. Those of its data files stay in the cache."""

    location: str
    named: dict[str, FileRole]
    cache: ManifestCache
    # Metadata files that are gone. What they named is not known.
    lost: list[str] = field(default_factory=list)
    manifest_ids: list[int] = field(default_factory=list)
    entries: int = 0
    snapshots: int = 0
    scan_files: int = 0
    scan_bytes: int = 0

    @classmethod
    def of(
        cls, table: AnyTable, *, current_only: bool = False, cache: ManifestCache = MANIFESTS
    ) -> Self:
        file = canonical(table.metadata_location)
        files = cls(canonical(table.location).rstrip("/"), {file: FileRole.METADATA}, cache)
        try:
            document = table.metadata if isinstance(table, LoadedTable) else read_metadata(file)
        except NoSuchObject:
            files.lost.append(file)
        else:
            files._follow_snapshots(document, current_only)
        return files

    def in_order(self) -> Generator[tuple[str, FileRole]]:
        """In the order of a bucket's listing."""
        with closing(self.cache.files(self.manifest_ids, self.entries)) as data:
            yield from merge(sorted(self.named.items()), ((file, FileRole.DATA) for file in data))

    def among(self, locations: Collection[str]) -> set[str]:
        """Those of the locations that the table references."""
        asked = set(locations)
        with closing(self.in_order()) as files:
            return {location for location, _role in files if location in asked}

    def lost_error(self) -> NoSuchObject:
        return NoSuchObject(_("There is no object at {location}").format(location=self.lost[0]))

    def _follow_snapshots(self, document: Json, current_only: bool) -> None:
        try:
            followed = [each for each in snapshots(document) if each.current or not current_only]
            self.named = dict.fromkeys(auxiliary_files(document), FileRole.AUXILIARY) | self.named
        except (AttributeError, KeyError, TypeError) as error:
            why = _("The metadata of {location} is damaged: {error!r}")
            raise CorruptFile(why.format(location=self.location, error=error)) from None
        lists = {each.manifest_list for each in followed if each.manifest_list}
        listed = self._load(lists, read_manifest_list, "files")
        manifests, current = set[str](), set[str]()
        for snapshot in followed:
            named = listed.get(snapshot.manifest_list or "", {}).get("files", snapshot.manifests)
            manifests.update(named)
            if snapshot.current:
                current.update(named)
        known = self._load(manifests, read_manifest, "data_files", "data_bytes", "files__len")
        self.snapshots = len(followed)
        for location, manifest in known.items():
            self.manifest_ids.append(manifest["id"])
            self.entries += manifest["files__len"]
            if location in current:
                self.scan_files += manifest["data_files"]
                self.scan_bytes += manifest["data_bytes"]

    def _load(self, locations: set[str], read: ManifestReader, *fields: str) -> CachedManifests:
        """Returns the manifests from the cache, after reading those that it lacks."""
        self.named.update(dict.fromkeys(locations, FileRole.METADATA))
        cached = self.cache.get(self.location, locations, fields)
        if unread := sorted(locations - cached.keys()):
            with ThreadPoolExecutor(READ_AT_ONCE) as threads:
                for batch in batches(unread, READ_AT_ONCE):
                    rows = list(threads.map(partial(self._read, read), batch))
                    self.cache.add(filter(None, rows))
            cached = self.cache.get(self.location, locations, fields)
        return cached

    def _read(self, read: ManifestReader, location: str) -> Manifest | None:
        try:
            contents = read(location)
        except NoSuchObject:
            self.lost.append(location)
            return None
        if any("\0" in file for file in contents.files):
            why = _("{location} names a file with a NUL character")
            raise CorruptFile(why.format(location=location))
        named = {location, *contents.files, *map(normalized, contents.files)}
        return Manifest(
            table=self.location,
            location=location,
            files=contents.files,
            borrowed=[file for file in sorted(named) if not file.startswith(f"{self.location}/")],
            data_files=contents.data_files,
            data_bytes=contents.data_bytes,
            used_at=timezone.now(),
        )


def reachable(table: AnyTable) -> set[str]:
    """Every file that its snapshots, metadata log or statistics name. Raises if any is unread."""
    files = TableFiles.of(table)
    if files.lost:
        raise files.lost_error()
    return {location for location, _role in files.in_order()}


def read_metadata(location: str) -> Json:
    return metadata.parse(metadata.decode_file(open_store().get(location)))


@dataclass
class LostFiles:
    """Files that a table's readers cannot get: missing, or outside what its credentials cover."""

    missing: int = 0
    outside: int = 0
    examples: list[str] = field(default_factory=list)
    members: list[int] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.members)

    @classmethod
    def of(cls, table: TableFiles) -> Self:
        """Looks in the bucket now. The census finds the same from its one listing."""
        lost = cls()
        with closing(table.in_order()) as files:
            for batch in batches(file for file, role in files if role != FileRole.AUXILIARY):
                lost.look_for(batch, table)
        return lost

    def look_for(self, locations: list[str], table: TableFiles) -> None:
        absent = set(_absent(locations, table.location))
        for location in locations:
            if location in absent or location in table.lost:
                self.add_missing(location)
            elif not location.startswith(f"{table.location}/"):
                self.outside += 1
                self._add("outside", location)

    def add_missing(self, location: str) -> None:
        self.missing += 1
        self._add("missing", location)

    def _add(self, how: str, location: str) -> None:
        self.members.append(member_hash(how, location))
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(location)


def _absent(locations: Collection[str], table: str) -> Iterator[str]:
    """Yields those that are missing, by one listing for the table and one for each other folder."""
    store = open_store()
    root, keys_by_folder = store.location(""), defaultdict(set)
    for location in locations:
        if normalized(location) != location:
            yield location  # Stores and clients disagree on which object that is.
        elif location.startswith(root):
            folder = table if location.startswith(f"{table}/") else location.rpartition("/")[0]
            keys_by_folder[folder].add(location.removeprefix(root))
    for keys in keys_by_folder.values():
        keys.difference_update(each.key for each in store.between(min(keys)[:-1], max(keys)))
        yield from (root + key for key in keys)
