"""Holding a table still, so that what it cannot reach now it cannot reach when a file goes."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from django.db import transaction
from django.db.models import Q

from governance import locks
from governance.census.losses import Losses
from governance.census.table_files import Reach, referenced_by_other_tables
from governance.datasets.commits import lock_for_write
from governance.maintenance.base_kinds import occupant_of
from governance.maintenance.relocation import holding
from governance.models import Binding, Dataset, Relocation
from governance.refusals import Conflict
from storage.catalog import LoadedTable, open_catalog_as_admin
from storage.errors import NotFound
from storage.tables.expiry import collects_garbage


class TableSkipped(Conflict):
    """No file of this table may go for now."""


@contextmanager
def lock_table(location: str) -> Iterator[Dataset | None]:
    """A transaction in which nobody moves, syncs, drops or writes it. Yields its dataset."""
    _refuse_if_moving(location)  # Before waiting too: a move can take hours.
    with holding(location):
        _refuse_if_moving(location)
        with writers_held(location) as dataset:
            yield dataset


@contextmanager
def writers_held(location: str) -> Iterator[Dataset | None]:
    """A transaction in which nobody syncs or writes it. The caller is `holding` the location."""
    bound = Binding.objects.filter(location=location).first()
    syncs = (
        locks.session_lock(locks.Lock.SYNC, bound.dataset_id, wait=True) if bound else nullcontext()
    )
    with syncs or nullcontext(), transaction.atomic():
        yield lock_for_write(bound.dataset_id) if bound else None


def collectable(location: str, dataset: Dataset | None = None) -> LoadedTable:
    """The table as it is now, if it is live and allows its files to be deleted."""
    occupant, table = occupant_of(location), None
    is_dropped = dataset is not None and dataset.status == Dataset.Status.DELETED
    if occupant and not (is_dropped or occupant.dropped or occupant.moved):
        with suppress(NotFound):
            table = open_catalog_as_admin().load_table(occupant.ref)
    if table is None or table.location != location:
        raise TableSkipped("Its table has been dropped or moved.")
    if not collects_garbage(table.metadata):
        raise TableSkipped("Its table sets gc.enabled=false.")
    return table


def needed(table: LoadedTable, locations: Collection[str]) -> set[str]:
    """Those that the table reaches, or that another has borrowed."""
    reach = Reach.of(table)
    require_whole(reach)
    return reached(reach, locations) | referenced_by_other_tables(locations)


def require_whole(reach: Reach) -> None:
    """Any file of a damaged table may be the one that it lacks, or the way to repair it."""
    if losses := Losses.of(reach):
        raise TableSkipped(f"The table is damaged: its readers cannot get {losses.examples[0]}.")


def reached(reach: Reach, locations: Collection[str]) -> set[str]:
    asked = set(locations)
    with closing(reach.files()) as files:
        return {location for location, _ in files if location in asked}


def _refuse_if_moving(location: str) -> None:
    if Relocation.objects.filter(Q(source_location=location) | Q(target_location=location)):
        raise TableSkipped("Its table is being relocated.")
