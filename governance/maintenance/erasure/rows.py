"""Erases a dataset's rows from every place that holds them, and checks that none is left.

Each step can be repeated, and finds its own work. So after a crash it simply starts again.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from governance.access import audit
from governance.census.manifest_cache import MANIFESTS
from governance.census.table_files import TableFiles, read_metadata
from governance.datasets import drops
from governance.datasets.commits import alter_table
from governance.datasets.locations import occupant_of
from governance.decisions.targets import TargetBusy
from governance.decisions.withheld_filters import values_pattern
from governance.door.mirror.copy_to_iceberg import SUMMARY, SYNCED
from governance.door.reads import shape_of
from governance.maintenance import quarantine, table_locks
from governance.maintenance.compaction_cleanup import discard_abandoned
from governance.maintenance.erasure import copies, records
from governance.maintenance.erasure.postgres_rows import PostgresSearch, RowIds, delete_rows
from governance.models import (
    Binding,
    Clock,
    Dataset,
    DatasetRow,
    Decision,
    Drop,
    Erasure,
    Mirror,
    Principal,
    QuarantinedRow,
    Relocation,
    Restore,
)
from governance.refusals import Conflict
from governance.vending import policy_files
from storage.catalog import LoadedTable, metadata, open_catalog_as_admin
from storage.messages import _
from storage.objects import open_store
from storage.tables.erasure import ErasedRows, Found, TableSearch, erased_rows, erasing_change
from storage.tables.expiry import collects_garbage
from storage.tables.referenced_files import canonical
from storage.tables.table import IcebergTable

MAIN = "main"


@dataclass(frozen=True)
class Traces:
    """All that a dataset holds of the rows to erase, at one moment."""

    dataset: Dataset
    rows: ErasedRows
    postgres: PostgresSearch
    table: TableSearch | None

    @cached_property
    def in_postgres(self) -> RowIds:
        return self.postgres.find()

    @cached_property
    def in_table(self) -> Found:
        return self.table.find() if self.table else Found()

    @cached_property
    def by_ref(self) -> dict[str, int]:
        """How many rows each branch or tag loses, of those that get a new snapshot."""
        found, search = self.in_table, self.table
        return {name: search.count_in(at, found) for name, at in found.refs.items() if search}

    @cached_property
    def formers(self) -> list[str]:
        return copies.former_locations(self.dataset, location_of(self.dataset))

    @property
    def folders(self) -> list[str]:
        return [*self.formers, *filter(None, [location_of(self.dataset)])]

    @cached_property
    def spare_files(self) -> set[str]:
        """The files that go unread: at former locations, and those that no snapshot reaches."""
        own = unreached_files(self.table.table.loaded) if self.table else set()
        return own | copies.files_under(self.formers)

    @cached_property
    def figures(self) -> dict[str, int]:
        in_postgres = len(self.in_postgres[DatasetRow])
        return {
            "rows": self.by_ref.get(MAIN, 0) if self.dataset.native else in_postgres,
            "postgres_rows": in_postgres,
            "quarantined_rows": len(self.in_postgres[QuarantinedRow]),
            "snapshots_removed": len(self.in_table.snapshots),
            "spare_files": len(self.spare_files),
            "quarantined_files": copies.count_quarantined(self.folders),
        }

    def borrowers(self) -> list[str]:
        return copies.borrowers(self.in_table.files | self.in_table.manifests | self.spare_files)


@contextmanager
def searched(dataset: Dataset, where: str) -> Iterator[Traces]:
    """Reads the dataset, and changes nothing. Raises if any part of it cannot be erased."""
    table, shape = erasable_table(dataset), shape_of(dataset)
    if table and not shape.identity and set(table.shape.identity) <= set(shape.names):
        shape = replace(shape, identity=table.shape.identity)
    with erased_rows(shape, where) as rows:
        postgres = PostgresSearch(dataset, shape, rows)
        search = TableSearch(table, rows) if table else None
        rows.note(postgres.candidates())
        rows.note(search.candidates() if search else ())
        rows.spare((search if search and dataset.native else postgres).current_versions())
        yield Traces(dataset, rows, postgres, search)


def erase(dataset: Dataset, where: str, decision: Decision, *, actor: Principal) -> dict[str, int]:
    """Holds back the dataset's writers until its files are deleted. Returns what it erased."""
    quarantine.read_every_manifest(skip_damaged=True)  # To know what other tables reference.
    with ExitStack() as stack:
        with _locked(dataset) as locked:
            traces = _search_again(stack, locked, where, decision)
            # These are found only through the rows that pass, so they go first, and for good.
            versions = traces.postgres.find(only_by_key=True)
            if not (has_versions := any(versions.values())):
                table = _erase(traces, where, decision, actor)
            else:
                delete_rows(locked, versions, actor=actor)
        if has_versions:
            with _locked(dataset) as locked:
                traces = _search_again(stack, locked, where, decision)
                table = _erase(traces, where, decision, actor)
        policy_files.discard(dataset.id)
        if table and TableSearch(table, traces.rows, traces.in_table.cleared).find():
            raise _not_erased(_("a snapshot"))
    figures: dict[str, int] = Erasure.objects.get(decision=decision).figures
    return figures


def location_of(dataset: Dataset) -> str | None:
    return dataset.binding.location if hasattr(dataset, "binding") else None


def unreached_files(table: LoadedTable) -> set[str]:
    """The table's old metadata files, and its other files that no snapshot reaches."""
    listed = copies.files_under([table.location])
    log = {canonical(each["metadata-file"]) for each in table.metadata.get("metadata-log") or ()}
    needed = (TableFiles.of(table).among(listed) - log) | {canonical(table.metadata_location)}
    return listed - needed


def _search_again(stack: ExitStack, dataset: Dataset, where: str, decision: Decision) -> Traces:
    traces = stack.enter_context(searched(dataset, where))
    if borrowers := traces.borrowers():
        why = _("The table at {location} references files that must be deleted.")
        raise Conflict(why.format(location=borrowers[0]))
    first = {"dataset_id": dataset.id, "figures": traces.figures}
    erasures = Erasure.objects.using("journal")
    erasures.update_or_create({"at": Clock()}, first, decision_id=decision.id)
    return traces


def _erase(traces: Traces, where: str, decision: Decision, actor: Principal) -> IcebergTable | None:
    """Returns the table as the erasure left it."""
    dataset = traces.dataset
    copies.delete_quarantined(traces.folders)
    table = _erase_from_table(traces, traces.table, actor) if traces.table else None
    delete_rows(dataset, traces.in_postgres, actor=actor)
    if any(traces.postgres.find().values()):
        raise _not_erased(_("the database"))
    for location in traces.formers:
        copies.delete_former(location)
    if copies.files_under(traces.formers):
        raise _not_erased(_("a former location"))
    kept = _delete_unreached(table.loaded) if table else set()
    records.forget_files(traces.folders, kept)
    records.forget_statements(dataset, values_pattern(where))
    audit.record("erased", dataset, actor=actor, decision=decision.id)
    return table


def _erase_from_table(traces: Traces, search: TableSearch, actor: Principal) -> IcebergTable:
    before, dataset = search.table, traces.dataset
    if not traces.in_table:
        return before
    verified = Mirror.objects.filter(dataset=dataset, snapshot_id=before.snapshot_id)
    # Without this mark, a sync would take the new snapshot for another writer's.
    is_copy = before.find_snapshot(SYNCED, "true") == before.snapshot_id or verified.exists()
    summary = SUMMARY if is_copy and not dataset.native else {}
    alter_table(dataset, erasing_change(search, traces.in_table, summary), actor=actor)
    after = IcebergTable.open(open_catalog_as_admin(), before.loaded.ref)
    verified.update(snapshot_id=after.snapshot_id)
    return after


def _delete_unreached(table: LoadedTable) -> set[str]:
    """Returns the metadata files that the table still has."""
    files = TableFiles.of(table)
    table_locks.require_undamaged(files)
    unreached = unreached_files(table)
    going = unreached - MANIFESTS.referenced_by_other_tables(unreached)
    # Behind an upstream catalog, a writer may go round Carbon's locks.
    if open_catalog_as_admin().load_table(table.ref).metadata_location != table.metadata_location:
        raise TargetBusy
    open_store().delete(going)
    if going & copies.files_under([table.location]):
        raise _not_erased(_("a file that no snapshot reaches"))
    return set(files.named)


@contextmanager
def _locked(dataset: Dataset) -> Iterator[Dataset]:
    """Locks out writers, syncs, compactions and moves. A dropped table is restored meanwhile."""
    bindings = Binding.objects.filter(dataset=dataset).values_list("location", flat=True)
    with ExitStack() as locks:
        if location := bindings.first():
            locks.enter_context(table_locks.lock_location(location))
            discard_abandoned(location)
        locked = locks.enter_context(table_locks.lock_writers(dataset.id))
        assert locked
        if location_of(locked) != location or Relocation.objects.filter(dataset=dataset):
            raise TargetBusy
        drop = Drop.objects.filter(dataset=dataset).first()
        if drop and location and (table := occupant_of(location)) and table.dropped:
            drops.unsettle(drop)
            open_catalog_as_admin().undrop_table(table.ref, table.uuid)
        yield locked
    if drop:
        drops.sweep_drops()


def erasable_table(dataset: Dataset) -> IcebergTable | None:
    if Restore.objects.unsettled().exists():
        raise Conflict(_("No file is deleted while a restore is unsettled. Settle it first."))
    if (location := location_of(dataset)) is None:
        return None
    catalog, found = open_catalog_as_admin(), occupant_of(location)
    if found is None or found.moved or found.uuid != dataset.binding.table_uuid:
        if next(open_store().list(location), None):
            why = _("The catalog lacks its table. Purge the files at {location}, or register them.")
            raise Conflict(why.format(location=location))
        return None
    if found.dropped:
        text = metadata.dump(read_metadata(found.metadata_location))
        table = LoadedTable(found.ref, found.uuid, location, found.metadata_location, text)
    else:
        table = catalog.load_table(found.ref)
    if not collects_garbage(table.metadata):
        raise Conflict(_("Its table sets gc.enabled=false."))
    return IcebergTable(catalog, table)


def _not_erased(place: str) -> Conflict:
    why = _("A second search still found some in {place}. Propose it again.")
    return Conflict(why.format(place=place))
