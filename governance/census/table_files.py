"""Every file that a table can reach. Each manifest is read once, and then remembered."""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta
from enum import IntEnum
from heapq import merge
from typing import Any, Protocol, Self

from django.db import connection
from django.utils import timezone

from governance.models import Manifest
from storage.catalog import DroppedTable, Json, LoadedTable, Occupant, metadata
from storage.errors import NoSuchObject
from storage.objects import open_store
from storage.tables.files import CorruptFile
from storage.tables.referenced_files import (
    ManifestContents,
    auxiliary_files,
    canonical,
    normalized,
    read_manifest,
    read_manifest_list,
    snapshots,
)

FORGOTTEN_AFTER = timedelta(days=7)  # of no table reaching it
READ_AT_ONCE = 8
FETCHED_AT_ONCE = 5000

# PostgreSQL sorts on disk what would not fit in memory. "C" is the order of a bucket's listing.
_FILES = """
    SELECT DISTINCT unnest(files) COLLATE "C" FROM governance_manifest
    WHERE id = ANY (%s) ORDER BY 1
"""
_BORROWED = """
    SELECT DISTINCT file FROM governance_manifest, unnest(borrowed) file
    WHERE NOT borrowed = '{}' AND file = ANY (%s)
"""

Table = LoadedTable | DroppedTable | Occupant
Recalled = dict[str, dict[str, Any]]  # By location.


class Role(IntEnum):
    DATA = 1
    METADATA = 2
    ACCESSORY = 3  # The table can be read without it.


def reachable(table: Table) -> set[str]:
    """From any snapshot, the metadata log or the statistics. Raises unless all could be read."""
    reach = Reach.of(table)
    if reach.lost:
        raise NoSuchObject(f"There is no object at {reach.lost[0]}")
    return {location for location, _ in reach.files()}


def referenced_by_other_tables(locations: Collection[str]) -> set[str]:
    """Those that a remembered manifest names from outside its own table's location."""
    with connection.cursor() as cursor:
        cursor.execute(_BORROWED, [list(locations)])
        return {location for (location,) in cursor}


def forget_unused() -> None:
    Manifest.objects.filter(used_at__lt=timezone.now() - FORGOTTEN_AFTER).delete()


class Memory(Protocol):
    """Where the manifests and manifest lists that have been read are kept."""

    def keep(self, manifests: Iterable[Manifest]) -> None: ...

    def recall(self, table: str, locations: set[str], fields: Sequence[str]) -> Recalled:
        """Those that it has, each with its `id` and at least these fields."""

    def files(self, manifest_ids: list[int], entries: int) -> Generator[str]:
        """What they name: each file once, in the order of a bucket's listing."""

    def referenced_by_other_tables(self, locations: Collection[str]) -> set[str]: ...


class InDatabase:
    """From one census to the next."""

    def keep(self, manifests: Iterable[Manifest]) -> None:
        # On its own connection: a caller's long transaction must not hold up other readers.
        Manifest.objects.using("journal").bulk_create(manifests, ignore_conflicts=True)

    def recall(self, table: str, locations: set[str], fields: Sequence[str]) -> Recalled:
        now = timezone.now()
        remembered = Manifest.objects.filter(table=table, location__in=locations)
        columns = ("id", "location", "used_at", *fields)
        rows = list(remembered.values(*columns))
        if any(row["used_at"] < now - FORGOTTEN_AFTER / 2 for row in rows):
            remembered.update(used_at=now)  # From here on, `forget_unused` passes them over.
            rows = list(remembered.values(*columns))
        return {row["location"]: row for row in rows}

    def files(self, manifest_ids: list[int], entries: int) -> Generator[str]:
        # A cursor on the server costs more than a small table's whole answer does.
        is_large = entries > FETCHED_AT_ONCE
        with connection.chunked_cursor() if is_large else connection.cursor() as cursor:
            cursor.execute(_FILES, [manifest_ids])
            while page := cursor.fetchmany(FETCHED_AT_ONCE):
                yield from (file for (file,) in page)

    def referenced_by_other_tables(self, locations: Collection[str]) -> set[str]:
        return referenced_by_other_tables(locations)


IN_DATABASE = InDatabase()


@dataclass
class Reach:
    """Holds a table's metadata files by name. Its data files stay in the `memory`."""

    location: str
    named: dict[str, Role]
    memory: Memory
    # Metadata files that are gone. What they named is not known.
    lost: list[str] = field(default_factory=list)
    manifest_ids: list[int] = field(default_factory=list)
    entries: int = 0
    snapshots: int = 0
    scan_files: int = 0
    scan_bytes: int = 0

    @classmethod
    def of(cls, table: Table, *, current_only: bool = False, memory: Memory = IN_DATABASE) -> Self:
        file = canonical(table.metadata_location)
        reach = cls(canonical(table.location).rstrip("/"), {file: Role.METADATA}, memory)
        if isinstance(table, LoadedTable):
            document = table.metadata
        else:
            try:
                document = metadata.parse(metadata.decode_file(open_store().get(file)))
            except NoSuchObject:
                reach.lost.append(file)
                return reach
        reach._follow(document, current_only)
        return reach

    def files(self) -> Generator[tuple[str, Role]]:
        """In order."""
        with closing(self.memory.files(self.manifest_ids, self.entries)) as data:
            yield from merge(sorted(self.named.items()), ((file, Role.DATA) for file in data))

    def _follow(self, document: Json, current_only: bool) -> None:
        try:
            followed = [each for each in snapshots(document) if each.current or not current_only]
            self.named = dict.fromkeys(auxiliary_files(document), Role.ACCESSORY) | self.named
        except (AttributeError, KeyError, TypeError) as error:
            raise CorruptFile(f"The metadata of {self.location} is damaged: {error!r}") from None
        lists = {each.manifest_list for each in followed if each.manifest_list}
        listed = self._recall(lists, read_manifest_list, "files")
        manifests, current = set[str](), set[str]()
        for snapshot in followed:
            named = listed.get(snapshot.manifest_list or "", {}).get("files", snapshot.manifests)
            manifests.update(named)
            if snapshot.current:
                current.update(named)
        known = self._recall(manifests, read_manifest, "data_files", "data_bytes", "files__len")
        self.snapshots = len(followed)
        for location, manifest in known.items():
            self.manifest_ids.append(manifest["id"])
            self.entries += manifest["files__len"]
            if location in current:
                self.scan_files += manifest["data_files"]
                self.scan_bytes += manifest["data_bytes"]

    def _recall(
        self, locations: set[str], read: Callable[[str], ManifestContents], *fields: str
    ) -> Recalled:
        self.named.update(dict.fromkeys(locations, Role.METADATA))
        rows = self.memory.recall(self.location, locations, fields)
        if unread := sorted(locations - rows.keys()):
            for start in range(0, len(unread), READ_AT_ONCE):
                self._remember(unread[start : start + READ_AT_ONCE], read)
            rows = self.memory.recall(self.location, locations, fields)
        return rows

    def _remember(self, locations: list[str], read: Callable[[str], ManifestContents]) -> None:
        def row(location: str) -> Manifest | None:
            try:
                contents = read(location)
            except NoSuchObject:
                self.lost.append(location)
                return None
            if any("\0" in file for file in contents.files):
                raise CorruptFile(f"{location} names a file with a NUL character")
            named = {location, *contents.files, *map(normalized, contents.files)}
            return Manifest(
                table=self.location,
                location=location,
                files=contents.files,
                borrowed=[
                    file for file in sorted(named) if not file.startswith(f"{self.location}/")
                ],
                data_files=contents.data_files,
                data_bytes=contents.data_bytes,
                used_at=timezone.now(),
            )

        with ThreadPoolExecutor(READ_AT_ONCE) as threads:
            rows = list(threads.map(row, locations))
        self.memory.keep(filter(None, rows))
