"""Choosing tables in the catalog, which may have no dataset to name them by."""

from abc import ABC
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from governance.decisions.kind import Kind, Text
from governance.decisions.plan import some_of
from governance.models import Binding, Dataset, PendingTable, Relocation
from governance.refusals import Conflict, Invalid
from storage.catalog import LoadedTable, Occupant, Warehouse, open_catalog_as_admin
from storage.objects import contains, open_store


class OnTables(Kind, ABC, frozen=True):
    tables: Annotated[
        list[Text],
        Field(max_length=1000, description="A table's UUID or location on each line."),
    ] = []
    warehouse: Annotated[
        Text | None, Field(description="The name of a warehouse, to choose from all of its tables.")
    ] = None

    def chosen(self) -> Iterator[LoadedTable]:
        """With neither param, every live table. They are not all held in memory at once."""
        catalog, asked = open_catalog_as_admin(), {each.removesuffix("/") for each in self.tables}
        absent = set(asked)
        for each in [find_warehouse(self.warehouse)] if self.warehouse else catalog.warehouses():
            for table in catalog.tables(each.id):
                if not asked or (names := asked & {str(table.uuid), table.location}):
                    absent -= names if asked else set()
                    yield table
        if absent:
            raise Invalid(
                f"The catalog has no live table {some_of(sorted(absent))}.", field="params.tables"
            )

    def require_a_choice(self) -> None:
        if not (self.tables or self.warehouse):
            raise Invalid("Name some tables, or a warehouse.", field="params.tables")


class Ownership:
    """Whose each table is. Read it after the tables, so that a birth is in one or the other."""

    def __init__(self) -> None:
        self._being_born = {intent.ref for intent in PendingTable.objects.all()}
        arriving = Relocation.objects.filter(dataset__isnull=False)
        self._arriving = set(arriving.values_list("target_location", flat=True))
        bindings = Binding.objects.select_related("dataset__project__workspace")
        self._datasets = {binding.location: binding.dataset for binding in bindings}

    def dataset_of(self, table: LoadedTable) -> Dataset | None:
        return self._datasets.get(table.location)

    def is_stray(self, table: LoadedTable) -> bool:
        in_flight = table.ref in self._being_born or table.location in self._arriving
        return not in_flight and table.location not in self._datasets


def find_warehouse(name: str) -> Warehouse:
    for warehouse in open_catalog_as_admin().warehouses():
        if name in (warehouse.name, str(warehouse.id)):
            return warehouse
    raise Invalid(f"The catalog has no warehouse {name!r}.", field="params.warehouse")


def occupant_of(location: str) -> Occupant | None:
    """Two warehouses hold one location while its table is re-registered."""
    catalog, found = open_catalog_as_admin(), []
    for warehouse in catalog.warehouses():
        if contains(open_store().location(warehouse.key_prefix), location):
            found += catalog.occupants(warehouse.id, near=location)[:1]
    holders = [each for each in found if not each.moved]
    if len(holders) > 1:  # One of them may be behind, and know nothing of the newest files.
        raise Conflict(f"Two catalogs hold {location}. Finish re-registering its warehouse first.")
    return next(iter(holders or found), None)
