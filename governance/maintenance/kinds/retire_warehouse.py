"""Decisions that remove an empty, unused warehouse from the catalog, and that create it again."""

from typing import Annotated, Any

from django.utils import timezone
from pydantic import Field

from governance import models
from governance.decisions.kind import Choices, Kind, Text
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import WAREHOUSES, Target
from governance.decisions.undo import Undo
from governance.maintenance.base_kinds import find_warehouse, warehouse_names
from governance.maintenance.previews import warehouse_evidence
from governance.refusals import Invalid
from storage.catalog import Warehouse, open_catalog_as_admin
from storage.catalog.names import clash
from storage.messages import _


class RetireWarehouse(Kind, frozen=True):
    __doc__ = _("Removes an unregistered warehouse that holds no live or restorable table.")
    kind = "retire-warehouse"
    label = _("Remove an empty warehouse")

    warehouse: Annotated[Text, Field(description=_("Its name in the catalog."))]

    @classmethod
    def choices(cls) -> Choices:
        registered = models.TenantWarehouse.objects.values_list("warehouse_id", flat=True)
        serving = {*registered, models.Installation.get().shared_warehouse_id}
        return {"warehouse": warehouse_names(lambda each: each.id not in serving)}

    def title(self) -> str:
        return _("Retire the warehouse {name}").format(name=find_warehouse(self.warehouse).name)

    def targets(self) -> list[Target]:
        return [WAREHOUSES]

    def plan(self) -> Plan:
        warehouse = find_warehouse(self.warehouse)
        rows = models.TenantWarehouse.objects.filter(warehouse_id=warehouse.id)
        served = [str(row.workspace) for row in rows]
        if warehouse.id == models.Installation.get().shared_warehouse_id:
            served = [_("every tenant that is not dedicated")]
        yes, no = _("It is not the shared warehouse, and no registry row names it."), _("It serves")
        unregistered = Guard.clear_of(_("It is unregistered"), served, yes=yes, no=no)
        empty = Guard.clear_of(
            _("It holds no live or restorable table"),
            _held(warehouse),
            yes=_("It is empty."),
            no=_("Adopt its tables, or drop them and wait until the drops expire"),
        )
        preview = Preview(
            summary=_(
                "The catalog will forget the warehouse and its grants. No byte is deleted: what "
                "lies below {prefix} stays until a purge."
            ).format(prefix=warehouse.key_prefix),
            changes=[Change(action="retire", subject=warehouse.name, before=warehouse.key_prefix)],
            harms=[_("Whoever creates tables there, straight in the catalog, no longer can.")],
            evidence=warehouse_evidence(warehouse),
        )
        return Plan(guards=[unregistered, empty], preview=preview)

    def apply(self, decision: models.Decision, actor: models.Principal) -> dict[str, Any]:
        catalog, warehouse = open_catalog_as_admin(), find_warehouse(self.warehouse)
        grantees = sorted(catalog.grantees(warehouse.id) or ())
        catalog.delete_warehouse(warehouse.id)  # Which itself refuses a table made just now.
        return {"name": warehouse.name, "key_prefix": warehouse.key_prefix, "grantees": grantees}

    def inverse(self, decision: models.Decision) -> Kind:
        return RestoreWarehouse(decision=decision.id)


def _held(warehouse: Warehouse) -> list[str]:
    catalog, now = open_catalog_as_admin(), timezone.now()
    held = {
        each.location: str(each.ref) for each in catalog.occupants(warehouse.id) if not each.moved
    }
    dropped = _("{name} (dropped, until {until:%Y-%m-%d %H:%M} UTC)")
    for table in catalog.dropped_tables(warehouse.id):
        if (name := held.pop(table.location, None)) and table.expires_at > now:
            held[table.location] = dropped.format(name=name, until=table.expires_at)
    # The catalog knows nothing of volumes, nor of a move that the database has yet to finish.
    bindings = models.Binding.objects.filter(warehouse_id=warehouse.id).select_related("dataset")
    for binding in bindings.exclude(dataset__status=models.Dataset.Status.DELETED):
        held[binding.location] = binding.dataset.name
    arriving = models.Relocation.objects.filter(target_warehouse_id=warehouse.id)
    return sorted(held.values()) + [_("{name} (arriving)").format(name=each) for each in arriving]


class RestoreWarehouse(Undo, frozen=True):
    __doc__ = _("Takes back a retire-warehouse: the same name, prefix and grants, under a new id.")
    kind = "restore-warehouse"
    label = _("Bring back a removed warehouse")
    takes_back = RetireWarehouse.kind

    def validate_proposal(self) -> None:
        if not self.original().outcome:
            raise Invalid(_("That decision retired nothing."), field="params.decision")

    def targets(self) -> list[Target]:
        return [WAREHOUSES]

    def plan(self) -> Plan:
        was = self.original().outcome
        name, prefix = was["name"], was["key_prefix"]
        rivals = [w.name for w in open_catalog_as_admin().warehouses() if clash(name, prefix, w)]
        yes, no = _("No warehouse has taken them."), _("They are taken by")
        guard = Guard.clear_of(_("Its name and prefix are free"), rivals, yes=yes, no=no)
        preview = Preview(
            summary=_("The warehouse will be in the catalog again, empty and unregistered."),
            changes=[
                Change(action="create", subject=name, after=prefix),
                *(Change(action="grant", subject=name, after=each) for each in was["grantees"]),
            ],
        )
        return Plan(guards=[guard], preview=preview)

    def apply(self, decision: models.Decision, actor: models.Principal) -> dict[str, Any]:
        catalog, was = open_catalog_as_admin(), self.original().outcome
        warehouse = catalog.create_warehouse(was["name"], was["key_prefix"])
        for identity in was["grantees"]:
            catalog.grant(warehouse.id, identity)
        return {"warehouse": warehouse.id}

    def inverse(self, decision: models.Decision) -> Kind:
        return RetireWarehouse(warehouse=self.original().outcome["name"])
