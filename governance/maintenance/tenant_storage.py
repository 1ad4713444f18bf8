"""A tenant's warehouse, prefixes and datasets, with the lock and guards for changing them."""

from dataclasses import dataclass
from functools import cached_property

from governance import locks
from governance.datasets.warehouses import Registration
from governance.decisions.plan import Guard
from governance.maintenance.previews import no_move_under_way
from governance.models import Dataset, Decision, Installation, TenantWarehouse, Workspace
from governance.refusals import Invalid
from governance.vending.belt import Bounds
from storage.catalog import Warehouse, open_catalog_as_admin
from storage.messages import _

MOVES = ("relocate-tenant", "return-tenant")


@dataclass(frozen=True)
class TenantStorage:
    workspace: Workspace
    registration: Registration
    shared: Warehouse

    @classmethod
    def find(cls, slug: str) -> "TenantStorage":
        row = TenantWarehouse.objects.select_related("workspace").filter(workspace__slug=slug)
        if (found := row.first()) is None:
            why = _("The registry has no tenant {slug!r}.")
            raise Invalid(why.format(slug=slug), field="params.workspace")
        catalog = open_catalog_as_admin()
        shared = catalog.warehouse(Installation.get().shared_warehouse_id)
        return cls(found.workspace, Registration.read(found, catalog), shared)

    @property
    def row(self) -> TenantWarehouse:
        return self.registration.row

    @property
    def bounds(self) -> Bounds:
        return self.registration.bounds(self.shared.key_prefix)

    @property
    def is_relocated(self) -> bool:
        return hasattr(self.workspace, "relocated")

    @cached_property
    def datasets(self) -> list[Dataset]:
        """Its live tables and volumes that have bytes in the bucket."""
        own = Dataset.objects.live().with_related().filter(project__workspace=self.workspace)
        return list(own.filter(binding__isnull=False).order_by("name", "id"))

    @cached_property
    def restorable(self) -> list[Dataset]:
        own = Dataset.objects.with_related().filter(project__workspace=self.workspace)
        return list(own.filter(binding__isnull=False, drop__isnull=False).order_by("name", "id"))

    def lock_births(self) -> None:
        """Waits for the births that have chosen a warehouse, and holds back the next."""
        locks.transaction_lock(locks.Lock.BOUNDS, self.workspace.id)

    def outside(self, bounds: Bounds) -> list[Dataset]:
        return [each for each in self.datasets if not bounds.admit(each.binding.location)]

    def newly_outside(self, bounds: Bounds) -> list[Dataset]:
        now = self.bounds
        return [each for each in self.outside(bounds) if now.admit(each.binding.location)]

    def registry_guards(self) -> list[Guard]:
        def guard(name: str, fault: str | None, yes: str) -> Guard:
            no = (fault or "") + " " + _("Propose repair-registry.")
            return Guard.that(name, not fault, yes=yes, no=no)

        agreed = _("The registry and the catalog both say {prefix}.")
        agreed = agreed.format(prefix=self.row.key_prefix)
        granted = _("No grant is known to be missing.")
        return [
            guard(_("No prefix drift"), self.registration.prefix_drift, agreed),
            guard(_("No missing grant"), self.registration.missing_grant, granted),
        ]

    def not_moving(self) -> Guard:
        under_way = Decision.objects.filter(
            state=Decision.State.APPLYING, kind__in=MOVES, params__workspace=self.workspace.slug
        )
        titles = [each.title for each in under_way]
        return no_move_under_way(titles, yes=_("Nothing else is moving this tenant."))
