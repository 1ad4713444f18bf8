"""An Iceberg table, read and appended to as a stream of Arrow batches."""

import logging
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from uuid import UUID, uuid4

import pyarrow as pa
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from storage.catalog.interface import Catalog, Json, LoadedTable, TableRef
from storage.errors import (
    BadRequest,
    CommitConflict,
    CommitUnknown,
    NoSuchTable,
    NotFound,
    StorageError,
    StoreUnavailable,
)
from storage.objects import open_store
from storage.tables.codec import conform
from storage.tables.data_files import DataFileWriter
from storage.tables.files import UnsupportedTable, file_io, reading
from storage.tables.filters import RowFilter
from storage.tables.projection import field_id
from storage.tables.scan import Scan, plan
from storage.tables.shape import Shape, current_schema
from storage.tables.snapshots import WRITE_ID, Write
from storage.tables.types import arrow_schema

logger = logging.getLogger(__name__)

COMMIT_ATTEMPTS = 30


class NoSuchSnapshot(NotFound):
    pass


def table_definition(shape: Shape, properties: Mapping[str, str]) -> Json:
    """The spec's `CreateTableRequest`, without a name."""
    return {"schema": shape.iceberg_json(), "properties": dict(properties)}


class IcebergTable:
    """The table as it was when loaded. Only its own appends move it on."""

    def __init__(self, catalog: Catalog, loaded: LoadedTable) -> None:
        self._catalog = catalog
        self.loaded = loaded

    @classmethod
    def open(cls, catalog: Catalog, ref: TableRef) -> "IcebergTable":
        return cls(catalog, catalog.load_table(ref))

    @cached_property
    def shape(self) -> Shape:
        return Shape.from_metadata(self.loaded.metadata)

    @property
    def snapshot_id(self) -> int | None:
        current: int | None = self.loaded.metadata.get("current-snapshot-id")
        return None if current == -1 else current

    @property
    def row_count(self) -> int | None:
        """None with delete files, which may name a row twice or one that is already gone."""
        deletes = ("total-delete-files", "total-position-deletes", "total-equality-deletes")
        return None if any(map(self._total, deletes)) else self._total("total-records")

    @property
    def size_bytes(self) -> int | None:
        return self._total("total-files-size")

    def has_snapshot(self, snapshot_id: int) -> bool:
        return snapshot_id in self._snapshots()

    def find_snapshot(self, key: str, value: str) -> int | None:
        """The newest with this summary property. One that was rolled back does not count."""
        snapshots, at = self._snapshots(), self.snapshot_id
        while snapshot := snapshots.pop(at, None):
            if snapshot.get("summary", {}).get(key) == value:
                return at
            at = snapshot.get("parent-snapshot-id")
        return None

    def scan(
        self,
        *,
        columns: Sequence[str] | None = None,
        row_filter: str | BooleanExpression | None = None,
        snapshot_id: int | None = None,
        offset: int = 0,
    ) -> pa.RecordBatchReader:
        """Oldest data first, in today's shape. The offset counts rows that pass the filter."""
        if offset < 0:
            raise BadRequest("The offset cannot be negative.")
        if snapshot_id is not None and not self.has_snapshot(snapshot_id):
            raise NoSuchSnapshot(f"The table has no snapshot {snapshot_id}. It may have expired.")
        shape = self.shape if columns is None else self.shape.select(columns)
        metadata = self._metadata
        test = None if row_filter is None else RowFilter(row_filter, metadata.schema())
        at = self.snapshot_id if snapshot_id is None else snapshot_id
        snapshot = None if at is None else metadata.snapshot_by_id(at)
        tasks = plan(metadata, snapshot, test) if snapshot else []
        names, tested = set(shape.names), test.column_ids if test else ()
        needed = pa.schema(
            f for f in self._file_schema() if f.name in names or field_id(f) in tested
        )
        batches = (
            pa.record_batch([batch[f.name].view(f.type) for f in shape.arrow], shape.arrow)
            for batch in Scan(metadata, needed, test, offset).batches(tasks)
        )
        return pa.RecordBatchReader.from_batches(shape.arrow, batches)

    def append(
        self,
        reader: pa.RecordBatchReader,
        summary: Mapping[str, str],
        *,
        write_id: UUID | None = None,
    ) -> int:
        """Adds one snapshot, even for no rows, so that its summary is always on record."""
        if self._metadata.format_version > 2:
            raise UnsupportedTable("Tables of format version 3 can be read here, but not written.")
        write = Write(self._metadata, write_id or uuid4())
        with _removed_on_failure(write):
            writer = DataFileWriter(self._metadata, self._file_schema(), write.new_data_location)
            files = writer.write(conform(reader, self.shape))
            write.add(files)
            self._commit(write, summary)
        return sum(file.record_count for file in files)

    def discard_write(self, write_id: UUID) -> int:
        """Deletes the files of a dead write, and counts them. What it did commit is kept."""
        self._reload()
        store, root = open_store(), self.loaded.location.rstrip("/")
        found = {
            location
            for stored in store.list(root)
            for location in [store.location(stored.key)]
            if location.startswith((f"{root}/data/{write_id}", f"{root}/metadata/{write_id}"))
        }
        if found:
            found -= self._referenced(write_id)
            store.delete(found)
        return len(found)

    def _referenced(self, write_id: UUID) -> set[str]:
        """Files outlive the snapshot that added them, so the oldest snapshots are read too."""
        io, locations = file_io(), set()
        for snapshot in self._metadata.snapshots:
            is_own = snapshot.summary and snapshot.summary[WRITE_ID] == str(write_id)
            parent = snapshot.parent_snapshot_id
            if not is_own and (parent is None or self._metadata.snapshot_by_id(parent)):
                continue
            locations.add(snapshot.manifest_list)
            with reading(snapshot.manifest_list):
                for manifest in snapshot.manifests(io):
                    locations.add(manifest.manifest_path)
                    locations.update(
                        e.data_file.file_path for e in manifest.fetch_manifest_entry(io)
                    )
        return locations

    def _commit(self, write: Write, summary: Mapping[str, str]) -> None:
        lasting = len(write.locations)
        for attempt in count(1):
            change = write.append_to(self.loaded.ref, self._metadata, summary)
            try:
                [committed] = self._catalog.commit([change])
            except CommitConflict:
                if attempt == COMMIT_ATTEMPTS:
                    raise
            except StorageError:
                raise
            except BaseException:
                write.locations.clear()  # nobody knows how far the commit got, so keep the files
                raise
            else:
                self._move_to(committed)
                return
            _remove(write.locations[lasting:])
            del write.locations[lasting:]
            time.sleep(random.uniform(0, min(1, 0.01 * 2**attempt)))
            self._reload()

    def _reload(self) -> None:
        loaded = self._catalog.load_table(self.loaded.ref)
        if loaded.uuid != self.loaded.uuid:
            raise NoSuchTable("The table was dropped, and another has taken its name.")
        self._move_to(loaded)

    def _move_to(self, loaded: LoadedTable) -> None:
        self.loaded = loaded
        for cached in ("shape", "_metadata"):
            self.__dict__.pop(cached, None)

    @cached_property
    def _metadata(self) -> TableMetadata:
        return TableMetadataUtil.parse_raw(self.loaded.metadata_text)

    def _file_schema(self) -> pa.Schema:
        return arrow_schema(current_schema(self.loaded.metadata)["fields"])

    def _snapshots(self) -> dict[int | None, Json]:
        return {s["snapshot-id"]: s for s in self.loaded.metadata.get("snapshots", ())}

    def _total(self, name: str) -> int | None:
        if self.snapshot_id is None:
            return 0
        text = self._snapshots()[self.snapshot_id].get("summary", {}).get(name, "")
        return int(text) if text.isdecimal() else None


@contextmanager
def _removed_on_failure(write: Write) -> Iterator[None]:
    try:
        yield
    except CommitUnknown:
        raise
    except StoreUnavailable:
        raise  # deleting would only wait out a second timeout; `discard_write` can do it later
    except Exception:
        _remove(write.locations)
        raise


def _remove(locations: list[str]) -> None:
    try:
        open_store().delete(locations)
    except StorageError as error:
        logger.warning("Left %d uncommitted files behind: %s", len(locations), error)
