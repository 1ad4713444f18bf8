"""The three planes as one census sees them. Each part is read when a check first asks for it."""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import TypeVar
from uuid import UUID

from django.db.models import Exists, OuterRef
from django.utils import timezone

from governance.door import facts
from governance.door.routing import Flags, PortFacts
from governance.gate.warehouses import Registration
from governance.mirror.sides import Misfit, Sides, compare_native, compare_sides
from governance.models import Dataset, DatasetRow, Installation, Port, ReadFlag, TenantWarehouse
from storage.catalog import LoadedTable, Warehouse, open_catalog_as_admin
from storage.errors import NotFound, StoreUnavailable
from storage.objects import open_store
from storage.tables.table import IcebergTable

T = TypeVar("T")


class Planes:
    def __init__(self) -> None:
        self.now: datetime = timezone.now()
        # As the administrator, since a catalog hides from others what they have no grant on.
        self.catalog = open_catalog_as_admin()
        self._sides: dict[UUID, Sides | Misfit] = {}
        self._outage: StoreUnavailable | None = None

    # The index

    @cached_property
    def installation(self) -> Installation:
        return Installation.get()

    @cached_property
    def datasets(self) -> list[Dataset]:
        return list(Dataset.objects.tables().placed().with_oracle().order_by("name", "id"))

    @cached_property
    def natives(self) -> list[Dataset]:
        return [dataset for dataset in self.datasets if dataset.native]

    @cached_property
    def mirrors(self) -> list[Dataset]:
        return [each for each in self.datasets if not each.native and hasattr(each, "binding")]

    @cached_property
    def with_postgres_rows(self) -> frozenset[UUID]:
        holding = Dataset.objects.filter(Exists(DatasetRow.objects.filter(dataset=OuterRef("pk"))))
        return frozenset(holding.values_list("id", flat=True))

    @cached_property
    def ports(self) -> list[PortFacts]:
        return [facts.port_facts(port) for port in Port.objects.order_by("name")]

    @cached_property
    def flags(self) -> Flags:
        return facts.flags(ReadFlag)

    # The catalog

    def ask(self, question: Callable[[], T]) -> T:
        return question()

    @cached_property
    def warehouses(self) -> list[Warehouse]:
        return self.catalog.warehouses()

    @cached_property
    def registrations(self) -> list[Registration]:
        registry = TenantWarehouse.objects.select_related("workspace").order_by("workspace__slug")
        return [Registration.read(row, self.catalog) for row in registry]

    def table(self, dataset: Dataset) -> LoadedTable | None:
        """Not kept: a table's metadata can be large, and there can be very many."""
        if not hasattr(dataset, "binding"):
            return None
        try:
            table = self.catalog.load_table(dataset.binding.ref)
        except NotFound:
            return None
        return table if table.uuid == dataset.binding.table_uuid else None

    # The bucket

    def sides(self, dataset: Dataset, table: LoadedTable) -> Sides | Misfit:
        if dataset.id not in self._sides:
            compare = compare_native if dataset.native else compare_sides
            self._sides[dataset.id] = self.read(table, lambda opened: compare(dataset, opened))
        return self._sides[dataset.id]

    def read(self, table: LoadedTable, reading: Callable[[IcebergTable], T]) -> T:
        """Once the whole store is known to be down, no more time is spent waiting for it."""
        if self._outage:
            raise self._outage
        try:
            return reading(IcebergTable(self.catalog, table))
        except StoreUnavailable:
            store = open_store()
            try:
                store.exists(store.location("probe"))
            except StoreUnavailable as outage:
                self._outage = outage
            raise
