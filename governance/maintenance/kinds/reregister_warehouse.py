"""The decision that moves a warehouse's tables to another Iceberg catalog, copying no file."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any

from django.db.models import Q
from pydantic import Field

from governance import locks, models
from governance.access import audit
from governance.datasets.locations import TableOwners
from governance.datasets.warehouses import serve_from
from governance.decisions import costs, targets
from governance.decisions.kind import Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import WAREHOUSES, Target
from governance.i18n import plural
from governance.maintenance import previews
from governance.maintenance.parallel_steps import Step, run_steps
from governance.maintenance.relocation import ATTEMPTS, KEEPS_CHANGING
from governance.maintenance.table_locks import dataset_id_at, lock_location, lock_writers
from governance.maintenance.tenant_storage import MOVES
from governance.refusals import Conflict, Invalid
from storage.catalog import Catalog, LoadedTable, Occupant, TableRef, Warehouse, open_each_catalog
from storage.catalog.files import check_table_file
from storage.catalog.metadata import file_history
from storage.catalog.names import clash
from storage.errors import BadRequest, CommitConflict, NoSuchTable, StorageError, Unavailable
from storage.messages import _
from storage.objects import open_store


class ReregisterWarehouse(Kind, frozen=True):
    __doc__ = _(
        "Registers a warehouse's tables in the other catalog, and has the first forget them."
    )
    kind = "reregister-warehouse"
    label = _("Move a warehouse to the other catalog")
    long = True

    warehouse: Annotated[
        Text, Field(description=_("Its id, or its name: in CARBON_OTHER_CATALOG, if both have it."))
    ]

    def title(self) -> str:
        name = Transfer.find(self.warehouse).warehouse.name
        return _("Re-register {warehouse} in the other catalog").format(warehouse=name)

    def cost(self) -> int:
        return costs.of_every_table()

    def targets(self) -> list[Target]:
        return [WAREHOUSES]

    def plan(self) -> Plan:
        transfer = Transfer.find(self.warehouse)
        warehouse, counterpart = transfer.warehouse, transfer.counterpart
        changes, obstacles = transfer.examine_tables()
        dropped = list(transfer.source.dropped_tables(warehouse.id))
        found = _("It is {name}.").format(name=counterpart.name) if counterpart else ""
        moves = self._moves(warehouse)
        guards = [
            Guard.clear_of(
                _("The other catalog has a warehouse for it"),
                transfer.why_no_counterpart(),
                yes=found or _("One will be created."),
                no=_("It needs one with the same key prefix, but"),
            ),
            Guard.clear_of(
                _("Every table can be registered"),
                obstacles,
                yes=_("Each lies wholly inside its own location, and nothing is in its way."),
                no=_("Fix or drop"),
            ),
            previews.no_move_under_way(moves, yes=_("Nothing else is moving its tables.")),
        ]
        harm = _(
            "Whoever uses these tables straight from their catalog loses them, and must turn to "
            "the other one afterwards. Grants there are not copied."
        )
        staged = models.StagedTable.objects.filter(warehouse_id=warehouse.id)
        note = _("Dropped, so it stays, and can be restored while Carbon knows both catalogs.")
        preview = Preview(
            summary=_(
                "Registers {tables} in the other catalog, with whatever is born before it starts. "
                "From then on births go there. No byte moves, and a table's writers wait only for "
                "its own turn."
            ).format(tables=plural(len(changes), "table")),
            changes=[
                *([] if counterpart else [Change(action="create", subject=warehouse.name)]),
                *changes,
                *(Change(action="keep", subject=str(t.ref), note=note) for t in dropped),
            ],
            harms=[harm, *previews.staged_harms(staged)],
            figures={"tables": len(changes), "dropped": len(dropped)},
            # Not the tables: a warehouse at work would make every proposal stale.
            evidence=previews.warehouse_evidence(warehouse),
        )
        return Plan(guards=guards, preview=preview)

    def apply(self, decision: models.Decision, actor: models.Principal) -> dict[str, Any]:
        # By id, since its name may by now be that of the new warehouse too.
        transfer = Transfer.find(decision.preview["evidence"]["The warehouse"].partition(" ")[0])
        old, target = transfer.warehouse, transfer.target
        counterpart = transfer.counterpart or target.create_warehouse(old.name, old.key_prefix)
        serve_from(counterpart, target)
        if not decision.outcome:  # Once there is progress, an earlier turn has done this.
            _redirect(old, counterpart, decision, actor)
        handover = Handover(transfer.source, target, counterpart, decision, actor)
        done = audit.timeline(decision).filter(action="reregistered")
        while steps := transfer.steps(handover):  # A dropped table may be restored meanwhile.
            run_steps(decision, steps, done=done.count())
        return {"reregistered": done.count(), "warehouse": str(counterpart.id)}

    def inverse(self, decision: models.Decision) -> Kind | None:
        begun = audit.timeline(decision).filter(action="redirected").first()
        return ReregisterWarehouse(warehouse=begun.detail["warehouse"]) if begun else None

    def _moves(self, warehouse: Warehouse) -> list[str]:
        folder = open_store().location(warehouse.key_prefix)
        touching = Q(source_location__startswith=folder) | Q(target_location__startswith=folder)
        applying = models.Decision.objects.filter(state=models.Decision.State.APPLYING)
        relocations = models.Relocation.objects.filter(touching)
        return [
            *(each.title for each in applying.filter(kind__in=(*MOVES, self.kind))),
            *(_("the move of {location}").format(location=each) for each in relocations),
        ]


@dataclass(frozen=True)
class Transfer:
    """A warehouse, the catalog that has it, and the other one."""

    warehouse: Warehouse
    source: Catalog
    target: Catalog

    @classmethod
    def find(cls, name: str) -> "Transfer":
        catalogs = open_each_catalog()
        if len(catalogs) < 2:
            why = _(
                "Carbon knows one catalog. Set CARBON_OTHER_CATALOG first: see "
                "docs/how-to/change-catalogs.md."
            )
            raise Invalid(why, field="params.warehouse")
        for source, target in (catalogs[::-1], catalogs):
            for warehouse in source.warehouses():
                if name in (warehouse.name, str(warehouse.id)):
                    return cls(warehouse, source, target)
        why = _("Neither catalog has a warehouse {name!r}.")
        raise Invalid(why.format(name=name), field="params.warehouse")

    @cached_property
    def counterpart(self) -> Warehouse | None:
        """The target's warehouse over the same bytes."""
        prefix = self.warehouse.key_prefix
        return next((each for each in self.target.warehouses() if each.key_prefix == prefix), None)

    def why_no_counterpart(self) -> list[str]:
        name, prefix, found = self.warehouse.name, self.warehouse.key_prefix, self.counterpart
        if found is None and not self.target.makes_warehouses:
            why = _("it has none at {prefix}, and Carbon cannot create one there")
            return [why.format(prefix=prefix)]
        if found is None:
            others = (each for each in self.target.warehouses() if clash(name, prefix, each))
            return [_("{name} is in the way").format(name=each.name) for each in others]
        if found.id == self.warehouse.id:
            return [_("both warehouses have one id")]
        both_serve = _serves(self.warehouse) and _serves(found)
        return [_("{name} is registered already").format(name=found.name)] if both_serve else []

    def examine_tables(self) -> tuple[list[Change], list[str]]:
        """What would be re-registered, and what could not be."""
        changes, obstacles, store = [], [], open_store()
        present = self.target.occupants(self.counterpart.id) if self.counterpart else []
        by_name = {str(each.ref): each for each in _live(present)}
        by_location = {each.location: each for each in present}
        owners = TableOwners()
        for table in self.source.tables(
            self.warehouse.id,
            unreadable=lambda ref, error: obstacles.append(_obstacle(str(ref), error)),
        ):
            name, at = str(table.ref), table.location
            changes.append(previews.table_change("register", table, owners, note=at))
            holders = filter(None, (by_name.get(name), by_location.get(at)))
            try:
                if any(each.uuid != table.uuid for each in holders):
                    raise BadRequest(_("another table has its name or its location there"))
                file, prefix = table.metadata_location, self.warehouse.key_prefix
                check_table_file(table.metadata_text, file, at, prefix, store)
                self.target.check_storable(table.metadata)
            except BadRequest as error:
                obstacles.append(_obstacle(previews.table_name(table, owners), error))
        return changes, obstacles

    def steps(self, handover: "Handover") -> dict[str, Step]:
        """What is left to do. The table of an abandoned birth is left to the sweep."""
        here, steps = self.source.occupants(self.warehouse.id), dict[str, Step]()
        unborn = {each.ref for each in models.PendingTable.objects.all()}
        unborn |= {each.ref for each in models.StagedTable.objects.all()}
        for table in _live(here):
            if table.ref not in unborn and table.metadata_location:
                steps[str(table.ref)] = partial(handover.hand_over, table)
        kept = {each.location for each in here if not each.moved}
        bindings = models.Binding.objects.filter(warehouse_id=self.warehouse.id)
        behind = set(bindings.values_list("location", "table_uuid"))
        for table in _live(self.target.occupants(handover.to.id)):
            if (table.location, table.uuid) in behind and table.location not in kept:
                steps[str(table.ref)] = partial(handover.follow, table)
        return steps


@dataclass(frozen=True)
class Handover:
    """Hands one table at a time to the other catalog. A crash anywhere loses no commit.

    The new catalog registers it, the old one releases it if it has not changed since, and then the
    binding follows. Between the last two the old name still loads, and takes no commit.
    """

    source: Catalog
    target: Catalog
    to: Warehouse
    decision: models.Decision
    actor: models.Principal

    def hand_over(self, table: Occupant) -> None:
        """Moves one table to the other catalog, unless it has been dropped meanwhile."""
        there = replace(table.ref, warehouse_id=self.to.id)
        with lock_location(table.location), lock_writers(dataset_id_at(table.location)):
            try:
                self._register_and_release(table, there)
            except Unavailable:
                raise
            except (Conflict, StorageError) as error:
                with suppress(StorageError):
                    self._take_back(table, there)
                if isinstance(error, NoSuchTable):
                    return
                raise
            self._rebind(table.location, there)

    def follow(self, arrived: Occupant) -> None:
        """Finishes a handover that was cut short after the release."""
        with lock_location(arrived.location), lock_writers(dataset_id_at(arrived.location)):
            self._rebind(arrived.location, arrived.ref)

    def _register_and_release(self, listed: Occupant, there: TableRef) -> None:
        for _attempt in range(ATTEMPTS):
            table = self.source.load_table(listed.ref)
            if (table.uuid, table.location) != (listed.uuid, listed.location):
                raise Conflict(_("Another table has taken its name in the catalog."))
            with suppress(NoSuchTable):
                if not _follows(table, self.target.load_table(there)):
                    raise Conflict(_("The other catalog has a different table under its name."))
            arrived = self.target.register_table(there, table.metadata_location, table.location)
            if _history(arrived) != _history(table):
                raise Conflict(_("The other catalog did not keep all of its snapshots."))
            with suppress(CommitConflict):
                return self.source.release_table(table)
        raise Conflict(KEEPS_CHANGING)

    def _take_back(self, table: Occupant, there: TableRef) -> None:
        """Unregisters the copy, if the old catalog kept the table and the new one added nothing."""
        copy = self.target.load_table(there)
        for kept in self.source.occupants(table.ref.warehouse_id, near=table.location):
            is_kept = kept.uuid == copy.uuid and not kept.moved
            if is_kept and (kept.dropped or _follows(self.source.load_table(kept.ref), copy)):
                self.target.release_table(copy)

    def _rebind(self, location: str, there: TableRef) -> None:
        models.Binding.objects.filter(location=location).update(
            warehouse_id=there.warehouse_id, namespace=list(there.namespace), name=there.name
        )
        audit.record("reregistered", self.decision, actor=self.actor, location=location)


def _obstacle(name: str, error: StorageError) -> str:
    return name + " (" + str(error) + ")"


def _follows(table: LoadedTable, earlier: LoadedTable) -> bool:
    return earlier.metadata_location in file_history(table.metadata, table.metadata_location)


def _history(table: LoadedTable) -> set[int]:
    return {snapshot["snapshot-id"] for snapshot in table.metadata.get("snapshots") or ()}


@targets.locked()
def _redirect(
    old: Warehouse, new: Warehouse, decision: models.Decision, actor: models.Principal
) -> None:
    """Waits for the births that have chosen the old warehouse, and sends the next to the new."""
    rows = models.TenantWarehouse.objects.filter(warehouse_id=old.id)
    shared = models.Installation.objects.filter(shared_warehouse_id=old.id)
    tenants = models.Workspace.objects.order_by("id")
    for tenant in tenants if shared else tenants.filter(id__in=rows.values("workspace")):
        locks.transaction_lock(locks.Lock.BOUNDS, tenant.id)
    rows.update(warehouse_id=new.id, warehouse_name=new.name)
    shared.update(shared_warehouse_id=new.id)
    models.Binding.objects.filter(warehouse_id=old.id, table_uuid=None).update(warehouse_id=new.id)
    audit.record("redirected", decision, actor=actor, was=old.id, warehouse=new.id)


def _serves(warehouse: Warehouse) -> bool:
    is_shared = models.Installation.get().shared_warehouse_id == warehouse.id
    return is_shared or models.TenantWarehouse.objects.filter(warehouse_id=warehouse.id).exists()


def _live(tables: list[Occupant]) -> list[Occupant]:
    return [each for each in tables if not (each.dropped or each.moved)]
