"""Creates a dataset from files or a table that exist already, unless another dataset has them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import UUID

from django.db import transaction

from governance import locks
from governance.access import audit
from governance.access.policies import policies_on
from governance.access.privileges import holds, require
from governance.datasets.commits import ALTER, lock_live, sealed_commit
from governance.datasets.drops import unsettle
from governance.datasets.hashed_values import admit_write
from governance.datasets.inherited_tags import carry_over, disowned_at
from governance.datasets.locations import DATASET, DROPPED, VIEW, claims_on, recorded_claims
from governance.estate import table_names
from governance.gate.layout import Properties, declare_layout
from governance.gate.new_tables import ADOPTED, Origin, opaque_name, pending_table
from governance.models import (
    Binding,
    Dataset,
    Drop,
    Installation,
    Principal,
    Privilege,
    TenantWarehouse,
)
from governance.refusals import Invalid, LocationTaken, MirrorReadOnly
from governance.vending.belt import AccessTarget, scope_within_bounds
from storage.catalog import LoadedTable, TableRef, Warehouse, metadata, open_catalog
from storage.catalog.files import read_metadata_file
from storage.errors import NoSuchObject
from storage.messages import _
from storage.objects import contains, open_store
from storage.objects.locations import parse

FIELD = "metadata-location"


@dataclass(frozen=True)
class Registered(Origin):
    """A metadata file in the bucket, from the spec's `RegisterTableRequest`."""

    metadata_location: str
    actor: Principal

    def lock(self, workspace_id: UUID) -> None:
        """Locks the dropped dataset whose files these may be, as an undrop of it would."""
        for claim in recorded_claims(self.metadata_location):
            if claim.kind == DATASET and claim.dataset_id and claim.workspace_id == workspace_id:
                locks.lock_dataset(claim.dataset_id)

    @contextmanager
    def table(self, dataset: Dataset, defaults: Properties) -> Iterator[LoadedTable]:
        file, actor, catalog = self.metadata_location, self.actor, open_catalog()
        warehouse = _warehouse_holding(file, dataset.workspace_id)
        locks.transaction_lock(locks.Lock.REGISTER, warehouse.id)
        former = _dropped_binding(file, dataset.workspace_id, actor)
        location = former.location if former else _free_location(file, warehouse, dataset)
        predecessor = former.dataset if former else disowned_at(location, dataset)
        drop = former and Drop.objects.filter(dataset=former.dataset_id).first()
        # Under its old name, a dropped table is dropped again by the sweep if this is cut short.
        ref = former.ref if former and drop else TableRef(warehouse.id, ADOPTED, opaque_name())
        with pending_table(dataset.id, ref):
            if drop:
                unsettle(drop)
            with _file_must_exist():
                table = catalog.register_table(ref, file, location)
            table = declare_layout(table, defaults)
            if former:
                audit.record("drop-cancelled", former.dataset, actor=actor, successor=dataset.id)
                Drop.objects.filter(dataset=former.dataset_id).delete()
                former.delete()
            if predecessor:
                carry_over(predecessor, dataset)
            yield table


@dataclass(frozen=True)
class Adopted(Origin):
    """A table that is in the catalog already. The caller holds the lock on its location."""

    approved = True

    ref: TableRef

    @contextmanager
    def table(self, dataset: Dataset, defaults: Properties) -> Iterator[LoadedTable]:
        table = open_catalog().load_table(self.ref)
        target = AccessTarget(dataset.workspace_id, table.location)
        scope_within_bounds(target, Privilege.TABLE_READ_DATA)
        if recorded_claims(table.location):
            why = _("{location} belongs to a dataset already.")
            raise LocationTaken(why.format(location=table.location))
        if predecessor := disowned_at(table.location, dataset):
            carry_over(predecessor, dataset)
        yield declare_layout(table, defaults)
        table_names.record(dataset.id)


@transaction.atomic
def register_over(dataset_id: UUID, file: str, *, transaction_id: UUID, actor: Principal) -> None:
    """Points a native at another of its own metadata files."""
    dataset = lock_live(dataset_id)
    require(actor, Privilege.MANAGE, dataset)
    require(actor, Privilege.TABLE_WRITE_DATA, dataset)
    if not dataset.native:
        why = _("{dataset} lives in PostgreSQL, so engines may only read it.")
        raise MirrorReadOnly(why.format(dataset=dataset))
    if dataset.transactions.filter(id=transaction_id).exists():
        return
    admit_write(dataset_id, adds_rows=True, actor=actor)
    with sealed_commit(
        dataset, ALTER, transaction_id=transaction_id, adds_snapshot=False, actor=actor
    ) as commit:
        table = commit.table.loaded
        if not contains(table.location, file):
            why = _("Only a file inside {location} can overwrite it.")
            raise Invalid(why.format(location=table.location), field=FIELD)
        with _file_must_exist():
            open_catalog().register_table(table.ref, file, table.location)
        audit.record("altered", dataset, actor=actor, changes=["register"], file=file)


def read_view_file(file: str, workspace_id: UUID, actor: Principal) -> str:
    """Reads a file in the tenant's bounds that is unclaimed, or of a view that the actor sees."""
    warehouse = _warehouse_holding(file, workspace_id)
    view = next((claim for claim in recorded_claims(file) if claim.kind == VIEW), None)
    if view is None:
        _require_unclaimed(file, warehouse)
    else:
        assert view.dataset_id
        dataset = Dataset.objects.with_related().get(id=view.dataset_id)
        if view.workspace_id != workspace_id or not holds(actor, Privilege.DESCRIBE, dataset):
            raise _taken(file)
    with _file_must_exist():
        return read_metadata_file(file)


def _warehouse_holding(location: str, workspace_id: UUID) -> Warehouse:
    parse(location)
    scope_within_bounds(AccessTarget(workspace_id, location), Privilege.TABLE_READ_DATA)
    # While two catalogs have a warehouse there, the one that births go to.
    own = TenantWarehouse.objects.filter(workspace=workspace_id).values_list("warehouse_id")
    serving = {Installation.get().shared_warehouse_id, *(each for (each,) in own)}
    for warehouse in sorted(open_catalog().warehouses(), key=lambda each: each.id not in serving):
        if contains(open_store().location(warehouse.key_prefix), location):
            return warehouse
    why = _("No warehouse that Carbon serves holds {location}.")
    raise Invalid(why.format(location=location), field=FIELD)


def _dropped_binding(file: str, workspace_id: UUID, actor: Principal) -> Binding | None:
    """Finds the dropped table that holds the file. Refuses unless the actor could undrop it."""
    holder = next(iter(recorded_claims(file)), None)
    if holder is None:
        return None
    if holder.kind == DATASET and holder.dataset_id and holder.workspace_id == workspace_id:
        locks.lock_dataset(holder.dataset_id)
        dataset = Dataset.objects.with_related().get(id=holder.dataset_id)
        is_dropped = dataset.status == Dataset.Status.DELETED and hasattr(dataset, "binding")
        if is_dropped and holds(actor, Privilege.MANAGE, dataset):
            if policies_on(dataset.id).exists():
                why = _("A policy covers {dataset}, so its files cannot be registered. Undrop it.")
                raise LocationTaken(why.format(dataset=dataset), field=FIELD)
            return dataset.binding
    raise _taken(file)


def _free_location(file: str, warehouse: Warehouse, dataset: Dataset) -> str:
    """Returns the location of the file's table, if unclaimed. The file's path is checked first."""
    # A dropped table that no dataset claims is the tenant's only in the tenant's own warehouse.
    if warehouse.id != Installation.get().shared_warehouse_id:
        match claims_on(file, warehouse):
            case [claim] if claim.kind == DROPPED:
                return claim.location
    _require_unclaimed(file, warehouse)
    with _file_must_exist():
        location: str = metadata.parse(read_metadata_file(file))["location"].removesuffix("/")
    if _warehouse_holding(location, dataset.workspace_id) != warehouse:
        why = _("The file must lie inside its table's location {location}.")
        raise Invalid(why.format(location=location), field=FIELD)
    _require_unclaimed(location, warehouse)
    return location


def _require_unclaimed(location: str, warehouse: Warehouse) -> None:
    if claims_on(location, warehouse):
        raise _taken(location)


def _taken(location: str) -> LocationTaken:
    """Builds a refusal that does not tell who holds the location."""
    why = _(
        "{location} overlaps the location of another table, view or volume. Only unclaimed files, "
        "and a dropped table that you manage, can be registered."
    )
    return LocationTaken(why.format(location=location), field=FIELD)


@contextmanager
def _file_must_exist() -> Iterator[None]:
    try:
        yield
    except NoSuchObject as error:
        raise Invalid(str(error) + ".", field=FIELD) from None
