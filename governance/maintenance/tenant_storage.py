"""A tenant's storage as the remedies see it: its registry row, its bounds and what it holds."""

from abc import ABC
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from django.conf import settings
from pydantic import Field

from governance import locks
from governance.datasets.warehouses import Registration
from governance.decisions.kind import Kind, Text
from governance.decisions.plan import Change, Guard
from governance.maintenance.previews import plural
from governance.models import Dataset, Decision, Installation, TenantWarehouse, Workspace
from governance.refusals import Invalid
from governance.vending.belt import Bounds
from storage.catalog import Warehouse, open_catalog_as_admin

Slug = Annotated[Text, Field(description="The tenant's slug.")]

MOVES = ("relocate-tenant", "return-tenant")


@dataclass(frozen=True)
class Tenant:
    workspace: Workspace
    registration: Registration
    shared: Warehouse

    @classmethod
    def find(cls, slug: str) -> "Tenant":
        row = TenantWarehouse.objects.select_related("workspace").filter(workspace__slug=slug)
        if (found := row.first()) is None:
            raise Invalid(f"The registry has no tenant {slug!r}.", field="params.workspace")
        catalog = open_catalog_as_admin()
        shared = catalog.warehouse(Installation.get().shared_warehouse_id)
        return cls(found.workspace, Registration.read(found, catalog), shared)

    @property
    def row(self) -> TenantWarehouse:
        return self.registration.row

    @property
    def bounds(self) -> Bounds:
        own = self.registration.warehouse
        return Bounds(
            settings.S3_BUCKET,
            self.row.dedicated_storage,
            self.row.key_prefix,
            self.shared.key_prefix,
            own.key_prefix if own else None,
        )

    @cached_property
    def holdings(self) -> list[Dataset]:
        """Its live tables and volumes that have bytes in the bucket."""
        own = Dataset.objects.live().with_related().filter(project__workspace=self.workspace)
        return list(own.filter(binding__isnull=False).order_by("name", "id"))

    @cached_property
    def restorable(self) -> list[Dataset]:
        own = Dataset.objects.with_related().filter(project__workspace=self.workspace)
        return list(own.filter(binding__isnull=False, drop__isnull=False).order_by("name", "id"))

    def outside(self, bounds: Bounds) -> list[Dataset]:
        return [each for each in self.holdings if not bounds.admit(each.binding.location)]

    def newly_outside(self, bounds: Bounds) -> list[Dataset]:
        now = self.bounds
        return [each for each in self.outside(bounds) if now.admit(each.binding.location)]

    def soundness(self) -> list[Guard]:
        drift, ungranted = self.registration.prefix_drift, self.registration.missing_grant
        mend = "Propose repair-registry."
        return [
            Guard.that(
                "No prefix drift",
                not drift,
                yes=f"The registry and the catalog both say {self.row.key_prefix}.",
                no=f"{drift} {mend}",
            ),
            Guard.that(
                "No missing grant",
                not ungranted,
                yes="No grant is known to be missing.",
                no=f"{ungranted} {mend}",
            ),
        ]

    def stillness(self) -> Guard:
        under_way = Decision.objects.filter(
            state=Decision.State.APPLYING, kind__in=MOVES, params__workspace=self.workspace.slug
        )
        return Guard.clear_of(
            "No move is under way",
            [each.title for each in under_way],
            yes="Nothing else is moving this tenant.",
            no="Wait for the end of",
        )


def none_denied(denied: list[Dataset], *, remedy: str) -> Guard:
    return Guard.clear_of(
        "Nothing would be denied",
        [each.name for each in denied],
        yes="No table or volume would be put outside the tenant's bounds.",
        no=f"{counted(denied)} would be denied. {remedy}",
    )


def denials(denied: list[Dataset]) -> list[Change]:
    return [Change.to(each, "deny", note=each.binding.location) for each in denied]


def counted(datasets: list[Dataset]) -> str:
    kinds = [str(each.kind) for each in datasets]
    parts = [plural(kinds.count(kind), kind) for kind in Dataset.Kind.values if kind in kinds]
    return " and ".join(parts) or "nothing"


class OnTenant(Kind, ABC, frozen=True):
    workspace: Slug

    def tenant(self) -> Tenant:
        return Tenant.find(self.workspace)

    def lock(self) -> None:
        """Waits for the births that have chosen a warehouse, and holds back the next."""
        locks.transaction_lock(locks.Lock.BOUNDS, self.tenant().workspace.id)
