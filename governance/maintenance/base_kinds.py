"""Base classes for the decisions in `kinds/`, and lookups of the tables that they name."""

from abc import ABC
from collections.abc import Iterator
from typing import Annotated, ClassVar
from uuid import UUID

from pydantic import Field

from governance.decisions import costs
from governance.decisions.kind import Kind, Text
from governance.decisions.plan import some_of
from governance.decisions.targets import WAREHOUSES, Target
from governance.maintenance.tenant_storage import TenantStorage
from governance.models import Decision
from governance.refusals import Invalid
from storage.catalog import LoadedTable, Warehouse, open_catalog_as_admin
from storage.messages import _

Slug = Annotated[Text, Field(description=_("The tenant's slug."))]


class OnTables(Kind, ABC, frozen=True):
    """Chooses tables in the catalog, which may have no dataset to name them by."""

    long = True

    tables: list[Text] = Field(
        default=[], max_length=1000, description=_("A table's UUID or location on each line.")
    )
    warehouse: Text | None = Field(
        default=None, description=_("The name of a warehouse, to choose from all of its tables.")
    )

    def cost(self) -> int:
        return costs.of_every_table()

    def chosen(self) -> Iterator[LoadedTable]:
        """Yields the tables that the params name. With neither param, every live table."""
        asked = {each.removesuffix("/") for each in self.tables}
        absent = set(asked)
        for table in live_tables(find_warehouse(self.warehouse) if self.warehouse else None):
            names = {str(table.uuid), table.location}
            if not asked or asked & names:
                absent -= names
                yield table
        if absent:
            why = _("The catalog has no live table {names}.")
            raise Invalid(why.format(names=some_of(sorted(absent))), field="params.tables")

    def require_a_choice(self) -> None:
        if not (self.tables or self.warehouse):
            raise Invalid(_("Name some tables, or a warehouse."), field="params.tables")


class OnTenant(Kind, ABC, frozen=True):
    workspace: Slug

    def tenant(self) -> TenantStorage:
        return TenantStorage.find(self.workspace)

    def targets(self) -> list[Target]:
        return [WAREHOUSES.shared, Target.of("tenant", self.workspace)]

    def lock(self) -> None:
        self.tenant().lock_births()


class Undo(Kind, ABC, frozen=True):
    """Names the decision that it takes back, and so can restore only what that one changed."""

    takes_back: ClassVar[str]

    decision: Annotated[UUID, Field(description=_("Start from that decision's Undo button."))]

    def original(self) -> Decision:
        """Finds the decision to undo. One that failed counts: it may have done some of its work."""
        ended = (Decision.State.APPLIED, Decision.State.FAILED)
        decisions = Decision.objects.filter(kind=self.takes_back, state__in=ended)
        if found := decisions.filter(id=self.decision).first():
            return found
        why = _("That is no {kind} that was applied.")
        raise Invalid(why.format(kind=self.takes_back), field="params.decision")

    def title(self) -> str:
        return _("Undo: {title}").format(title=self.original().title)


def find_warehouse(name: str) -> Warehouse:
    for warehouse in open_catalog_as_admin().warehouses():
        if name in (warehouse.name, str(warehouse.id)):
            return warehouse
    why = _("The catalog has no warehouse {name!r}.")
    raise Invalid(why.format(name=name), field="params.warehouse")


def live_tables(warehouse: Warehouse | None = None) -> Iterator[LoadedTable]:
    """Yields the tables of one warehouse, or of all, without holding them all in memory."""
    catalog = open_catalog_as_admin()
    for each in [warehouse] if warehouse else catalog.warehouses():
        yield from catalog.tables(each.id)
