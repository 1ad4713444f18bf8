"""Deletes a tenant: its datasets one by one, then its warehouse, and last its own rows.

Each step can be repeated, and the row that names a place is deleted only after what lies there.
"""

from contextlib import ExitStack, suppress
from typing import Any

from django.apps import apps
from django.db import transaction
from django.db.models import Model, Q, QuerySet

from governance import locks, models
from governance.access import audit
from governance.census.counters import batches
from governance.census.planes import Planes
from governance.datasets.locations import occupant_of
from governance.decisions import progress
from governance.decisions.targets import TargetBusy
from governance.estate.attach.expected import TABLES
from governance.estate.attachment import current_mode
from governance.maintenance import quarantine, table_locks
from governance.maintenance.compaction_cleanup import discard_abandoned
from governance.maintenance.erasure import copies, records
from governance.maintenance.erasure.holdings import Holdings
from governance.models import Dataset, Decision, Principal, Workspace
from governance.refusals import Conflict
from governance.vending import leases, policy_files
from storage.catalog import Occupant, Warehouse, open_catalog_as_admin
from storage.errors import NotFound
from storage.messages import _
from storage.objects import open_store

FOLDERS_AT_ONCE = 100

# What a tenant consists of, each before what holds it, and the way from there to the tenant.
PARTS: dict[type[Model], str] = {
    Dataset: "project__workspace",
    models.Schema: "catalog__workspace",
    models.Catalog: "workspace",
    models.Project: "workspace",
    Workspace: "id",
}


def delete_tenant(workspace: Workspace, decision: Decision, *, actor: Principal) -> dict[str, Any]:
    quarantine.read_every_manifest(skip_damaged=True)  # To know what other tables reference.
    holdings = Holdings(workspace)
    if others := holdings.of_others():
        raise Conflict(_("It would take {other}, which is not its own.").format(other=others[0]))
    total = decision.preview["figures"]["datasets"]
    _close(holdings)
    _forget_files(holdings)  # Now, since a later turn knows only of the folders that are left.
    # An attached estate keeps the rows of the datasets, so those are passed in every turn.
    left = list(holdings.datasets.with_related())
    for done, dataset in enumerate(left, max(0, total - len(left))):
        progress.report(decision, done, max(total, len(left)))
        _delete_dataset(dataset)
    for staged in holdings.staged:
        with suppress(NotFound):
            open_catalog_as_admin().drop_table(staged.ref, purge=True)
    notes = _delete_warehouse(holdings, holdings.warehouse) if holdings.warehouse else []
    _forget_files(holdings)
    with transaction.atomic():
        locks.transaction_lock(locks.Lock.BOUNDS, workspace.id)
        if holdings.datasets.live().exists():
            raise TargetBusy  # One was born meanwhile.
        for model, way in PARTS.items():
            _delete_with_dependents(model._default_manager.filter(**{way: workspace.id}))
        audit.record("deleted", workspace, actor=actor, decision=decision.id)
    return {"datasets": total} | ({"note": notes[0]} if notes else {})


def may_delete_from(model: type[Model]) -> bool:
    """Access events are a record. An attached estate's tenants and datasets are its owner's."""
    if model._meta.managed or not current_mode():
        return model is not models.AccessEvent
    return "DELETE" in TABLES[model._meta.db_table].privileges and model not in PARTS


@transaction.atomic
def _close(holdings: Holdings) -> None:
    """Ends every reading and writing, before anything is deleted."""
    models.Grant.objects.filter(workspace=holdings.workspace).delete()
    for dataset_id in holdings.datasets.live().order_by("id").values_list("id", flat=True):
        locks.lock_dataset(dataset_id)
        Dataset.objects.filter(id=dataset_id).update(status=Dataset.Status.DELETED)
    live = models.Lease.objects.filter(ended_at=None, leased__dataset__in=holdings.datasets)
    for lease in live.distinct():
        leases.end(lease, models.Lease.Ending.REVOKED, actor=Principal.system())


@transaction.atomic
def _forget_files(holdings: Holdings) -> None:
    for folders in batches(sorted(holdings.folders), FOLDERS_AT_ONCE):
        records.forget_files(folders)


def _delete_dataset(dataset: Dataset) -> None:
    views = models.ViewMetadata.objects.filter(dataset=dataset).values_list("location", flat=True)
    binding = models.Binding.objects.filter(dataset=dataset).first()
    location = binding.location if binding else views.first()
    with ExitStack() as held:
        if location:
            held.enter_context(table_locks.lock_location(location))
            discard_abandoned(location)
        held.enter_context(table_locks.lock_writers(dataset.id))
        if models.Relocation.objects.filter(dataset=dataset).exists():
            raise TargetBusy
        formers = copies.former_locations(dataset, location)
        copies.delete_quarantined([*formers, *filter(None, [location])])
        if binding and binding.table_uuid and (table := occupant_of(binding.location)):
            if table.uuid != binding.table_uuid:
                why = _("Another table has taken the place of {dataset}. Run a census.")
                raise Conflict(why.format(dataset=dataset))
            _purge(table)
        for former in formers:
            copies.delete_former(former)
        if location:
            open_store().delete_prefix(location)
        policy_files.discard(dataset.id)
        models.FormerLocation.objects.filter(location__in=formers).delete()
        _delete_with_dependents(Dataset.objects.filter(id=dataset.id))


def _delete_warehouse(holdings: Holdings, warehouse: Warehouse) -> list[str]:
    """Deletes its other tables and files, and then the warehouse. Says what it had to leave."""
    catalog, prefix = open_catalog_as_admin(), open_store().location(warehouse.key_prefix)
    with transaction.atomic():
        copies.delete_quarantined([prefix])
    for table in holdings.occupants():
        with table_locks.lock_location(table.location):
            _purge(table)
    if not Planes().coverage.covers(prefix):
        why = _("The catalog may hide tables below {prefix}, so other files there were kept.")
        return [why.format(prefix=prefix)]
    open_store().delete_prefix(prefix)
    models.FormerLocation.objects.filter(copies.under([prefix]), dataset=None).delete()
    if catalog.makes_warehouses and may_delete_from(models.TenantWarehouse):
        catalog.delete_warehouse(warehouse.id)
    return []


def _purge(table: Occupant) -> None:
    """A catalog purges only a live table, so one that was dropped is first restored."""
    catalog = open_catalog_as_admin()
    if table.dropped:
        try:
            catalog.undrop_table(table.ref, table.uuid)
        except NotFound:
            catalog.purge_expired()
            return
    with suppress(NotFound):
        catalog.drop_table(table.ref, purge=True)


def _delete_with_dependents(rows: QuerySet[Any]) -> None:
    """Deletes the rows of every model that refers to these, and then these."""
    ids, model = list(rows.values_list("id", flat=True)), rows.model
    others = (each for each in apps.get_app_config("governance").get_models() if each not in PARTS)
    # Rows and syncs refer to transactions.
    for other in sorted(others, key=lambda each: each is models.DatasetTransaction):
        keys = [f.name for f in other._meta.fields if f.related_model is model]
        keys += [f.name for f in other._meta.fields if f.name == "scope_id"]
        if keys and may_delete_from(other):
            refers = Q(*((f"{key}__in", ids) for key in keys), _connector=Q.OR)
            other._base_manager.filter(refers).delete()
    if may_delete_from(model):
        rows.delete()
