"""Reads the three planes (database, catalog, bucket) for checks, each fact when first asked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from typing import Any, TypeVar
from uuid import UUID

from django.utils import timezone

from governance import models
from governance.census.acceptances import AcceptedObjects
from governance.census.manifest_cache import MANIFESTS, ManifestCache
from governance.census.table_files import AnyTable, TableFiles
from governance.datasets.locations import TABLE, Claim, ClaimMap, pending_births, recorded_claims
from governance.datasets.warehouses import Registration
from governance.door import routing_facts
from governance.door.mirror import comparison
from governance.door.routing import Flags, PortFacts
from governance.estate.rows import has_rows
from storage import errors
from storage.catalog import (
    Coverage,
    LoadedTable,
    Occupant,
    TableRef,
    Warehouse,
    open_catalog_as_admin,
)
from storage.objects import open_store
from storage.tables.table import IcebergTable

T = TypeVar("T")
Sides = comparison.SideComparison | comparison.UnreadableValue


@dataclass(frozen=True)
class KeyRange:
    after: str = ""
    until: str | None = None
    # Past this many objects a scan stops, as soon as it is not inside a table.
    max_objects: int | None = None
    # In a recheck, the locations of the only tables to list.
    tables: list[str] | None = None

    def holds(self, folder: str) -> bool:
        return self.after < f"{folder}/" and (self.until is None or end_of(folder) <= self.until)


def end_of(folder: str) -> str:
    """A key that sorts after all that is in the folder, and before every later folder's keys."""
    return f"{folder}0"  # "0" follows "/".


@dataclass(frozen=True)
class Share:
    """All that one part of a census sees of the datasets, the tables and the bucket."""

    datasets: list[UUID] = field(default_factory=list)
    tables: list[Claim] = field(default_factory=list)
    keys: KeyRange | None = None


class Planes:
    """Reads and caches what checks ask for: of everything, or with a `share`, of that part."""

    has_database = True
    manifests: ManifestCache = MANIFESTS

    def __init__(self, share: Share | None = None, outages: dict[str, str] | None = None) -> None:
        self.share = share
        self.outages = dict(outages or {})  # Reasons, by plane.
        self.now: datetime = timezone.now()
        # As the administrator, since a catalog hides from others what they have no grant on.
        self.catalog = open_catalog_as_admin()
        self.compared: dict[UUID, Sides] = {}
        self.fingerprints: dict[UUID, str] = {}
        # With no database: the tables that will not load, so that nothing says where they lie.
        self.unplaced: dict[TableRef, errors.StorageError] = {}
        self._expiries: dict[UUID, dict[str, datetime]] = {}
        self.accepted = cache(AcceptedObjects.load)  # Given a kind of finding.
        self.scan: Any = None  # What `scan_bucket` found, or the error that it met.

    # The database

    @cached_property
    def installation(self) -> models.Installation:
        return models.Installation.get()

    @cached_property
    def datasets(self) -> list[models.Dataset]:
        return list(self._datasets.with_related().with_oracle().order_by("name", "id"))

    @property
    def _datasets(self) -> models.DatasetQuerySet:
        tables = models.Dataset.objects.tables()
        return tables.filter(id__in=self.share.datasets) if self.share else tables

    @cached_property
    def natives(self) -> list[models.Dataset]:
        if self.share:  # Its checks need them all, and as they were at one moment.
            return [dataset for dataset in self.datasets if dataset.native]
        return list(self._datasets.with_related().with_oracle().natives().order_by("name", "id"))

    @cached_property
    def mirrors(self) -> list[models.Dataset]:
        return [each for each in self.datasets if not each.native and hasattr(each, "binding")]

    @cached_property
    def with_postgres_rows(self) -> frozenset[UUID]:
        return frozenset(self._datasets.filter(has_rows()).values_list("id", flat=True))

    @cached_property
    def ports(self) -> list[PortFacts]:
        return [routing_facts.port_facts(port) for port in models.Port.objects.order_by("name")]

    @cached_property
    def flags(self) -> Flags:
        return routing_facts.flags(models.ReadFlag)

    def changed_since_loaded(self, dataset: models.Dataset) -> bool:
        """Whether it was dropped or bound to another table, which explains a missing table."""
        now = models.Dataset.objects.live().filter(id=dataset.id)
        bound = now.values_list("binding__table_uuid", "binding__location").first()
        binding = getattr(dataset, "binding", None)
        return bound != ((binding.table_uuid, binding.location) if binding else (None, None))

    # The catalog

    @cached_property
    def warehouses(self) -> list[Warehouse]:
        return self.ask(self.catalog.warehouses)

    @cached_property
    def registrations(self) -> list[Registration]:
        registry = models.TenantWarehouse.objects.select_related("workspace")
        rows = registry.order_by("workspace__slug")
        return self.ask(lambda: [Registration.read(row, self.catalog) for row in rows])

    @cached_property
    def governed_warehouses(self) -> set[UUID]:
        registered = {each.row.warehouse_id for each in self.registrations}
        return registered | {self.installation.shared_warehouse_id}

    @property
    def claims(self) -> ClaimMap:
        return self._first_claims[0]

    @property
    def coverage(self) -> Coverage:
        """Where the tables in `claims` are known to be all that the catalog has."""
        return self._first_claims[1]

    @cached_property
    def _first_claims(self) -> tuple[ClaimMap, Coverage]:
        return self.read_claims()

    def read_claims(self) -> tuple[ClaimMap, Coverage]:
        # The catalog first: work under way hands its claim on to a binding, in one transaction.
        warehouses = self.ask(self.catalog.warehouses)
        tables = self.ask(lambda: self._occupants(warehouses))
        may_hide = self.has_database and not self.catalog.lists_every_warehouse
        on_record = warehouses_on_record() if may_hide else set()
        coverage = self.ask(lambda: self.catalog.coverage(warehouses, on_record))
        births = pending_births() if self.has_database else set()
        recorded = recorded_claims() if self.has_database else []
        others = [Claim(each.kind, each.location, each.name) for each in coverage.others]
        return ClaimMap(tables, births, [c for c in recorded if not c.expired] + others), coverage

    @cached_property
    def tables(self) -> list[Claim]:
        claims = self.share.tables if self.share else self.claims.tables
        return [claim for claim in claims if claim.kind == TABLE]

    @cached_property
    def prefixes(self) -> dict[UUID, str]:
        """Each warehouse's key prefix, by its id."""
        return {each.id: f"{each.key_prefix.rstrip('/')}/" for each in self.warehouses}

    @cached_property
    def tenants_by_prefix(self) -> dict[str, UUID | None]:
        """Each warehouse's tenant: the one whose registry row names it, its prefix, or once did."""
        rows = models.TenantWarehouse.objects.values_list("workspace", "warehouse_id", "key_prefix")
        claimed = [*_prefixes_before_repairs(), *((tenant, prefix) for tenant, _, prefix in rows)]
        believed = {f"{prefix.rstrip('/')}/": tenant for tenant, prefix in claimed}
        named = {warehouse: tenant for tenant, warehouse, _ in rows}
        shared = self.installation.shared_warehouse_id
        return {
            prefix: None if warehouse == shared else named.get(warehouse, believed.get(prefix))
            for warehouse, prefix in self.prefixes.items()
        }

    def prefix_of(self, claim: Claim) -> str:
        assert claim.table
        return self.prefixes.get(claim.table.ref.warehouse_id, "")

    def tenant_of(self, claim: Claim) -> UUID | None:
        return claim.workspace_id or self.tenants_by_prefix.get(self.prefix_of(claim))

    def table(self, dataset: models.Dataset) -> LoadedTable | None:
        """Loads its table, uncached: metadata can be large, and there can be very many tables."""
        if not hasattr(dataset, "binding"):
            return None
        return self._load(dataset.binding.ref, dataset.binding.table_uuid)

    def load(self, claim: Claim) -> LoadedTable | None:
        assert claim.table
        table = self._load(claim.table.ref, claim.table.uuid)
        return table if table and table.location == claim.table.location else None

    def restorable_until(self, table: Occupant, *, afresh: bool = False) -> datetime | None:
        warehouse_id = table.ref.warehouse_id
        if afresh or warehouse_id not in self._expiries:
            dropped = self.ask(lambda: list(self.catalog.dropped_tables(warehouse_id)))
            self._expiries[warehouse_id] = {each.location: each.expires_at for each in dropped}
        until = self._expiries[warehouse_id].get(table.location)
        return until if until and until > timezone.now() else None

    def ask(self, question: Callable[[], T]) -> T:
        """Makes a call to the catalog, unless that is known to be down."""
        return self._unless_down(errors.CatalogUnavailable, question, probe=self.catalog.warehouses)

    def _occupants(self, warehouses: list[Warehouse]) -> list[Occupant]:
        found: list[Occupant] = []

        def use_its_binding(ref: TableRef, error: errors.StorageError) -> None:
            """Places a table that will not load. With no binding, any object might be its own."""
            if not self.has_database:
                self.unplaced[ref] = error
                return
            names = {"warehouse_id": ref.warehouse_id, "namespace": list(ref.namespace)}
            binding = models.Binding.objects.filter(**names, name=ref.name).first()
            if binding is None or binding.table_uuid is None:
                raise error
            found.append(Occupant(ref, binding.table_uuid, binding.location, "", dropped=False))

        for warehouse in warehouses:
            try:
                found.extend(self.catalog.occupants(warehouse.id, unreadable=use_its_binding))
            except errors.NoSuchWarehouse as error:
                # Unless it was retired this moment, which only an empty one can be.
                if warehouse in self.catalog.warehouses():
                    raise errors.CatalogUnavailable(str(error)) from None
        # A table that was re-registered a moment ago is in both catalogs.
        held = {each.location for each in found if not each.moved}
        return [each for each in found if not (each.moved and each.location in held)]

    def _load(self, ref: TableRef, uuid: UUID | None) -> LoadedTable | None:
        try:
            table = self.ask(lambda: self.catalog.load_table(ref))
        except errors.NotFound as error:
            # Such a warehouse may be hidden or misnamed, and not gone.
            if isinstance(error, errors.NoSuchWarehouse) and not self.catalog.lists_every_warehouse:
                raise errors.CatalogUnavailable(str(error)) from None
            return None
        return table if table.uuid == uuid else None

    # The bucket

    def files_of(self, table: AnyTable, *, current_only: bool = False) -> TableFiles:
        return self.fetch(
            lambda: TableFiles.of(table, current_only=current_only, cache=self.manifests)
        )

    def sides(self, dataset: models.Dataset, table: LoadedTable) -> Sides:
        if dataset.id not in self.compared:
            compare = comparison.compare_native if dataset.native else comparison.compare_sides
            self.compared[dataset.id] = self.read(table, lambda opened: compare(dataset, opened))
        return self.compared[dataset.id]

    def read(self, table: LoadedTable, reading: Callable[[IcebergTable], T]) -> T:
        return self.fetch(lambda: reading(IcebergTable(self.catalog, table)))

    def fetch(self, reading: Callable[[], T]) -> T:
        """Makes a call to the bucket, unless that is known to be down."""
        return self._unless_down(errors.StoreUnavailable, reading, probe=probe_store)

    def _unless_down(
        self, failure: type[errors.Unavailable], work: Callable[[], T], probe: Callable[[], object]
    ) -> T:
        """Does the work, or fails at once if its whole plane is known to be down."""
        if failure.plane in self.outages:
            raise failure(self.outages[failure.plane])
        try:
            return work()
        except failure as error:
            if failure.plane not in self.outages and (work == probe or _fails(probe)):
                self.outages[failure.plane] = str(error)
            raise


def table_facts(claim: Claim) -> dict[str, Any]:
    """The catalog's evidence for a finding about a table: enough to find it again."""
    assert claim.table
    ref = claim.table.ref
    return {
        "warehouse_id": str(ref.warehouse_id),
        "namespace": list(ref.namespace),
        "name": ref.name,
        "uuid": str(claim.table.uuid),
        "location": claim.location,
    }


def warehouses_on_record() -> set[UUID]:
    """Every warehouse that the database names. A catalog may describe one that it does not list."""
    unregistered = models.Finding.objects.filter(kind="unregistered-warehouse")
    return {
        *models.TenantWarehouse.objects.values_list("warehouse_id", flat=True),
        *models.Installation.objects.values_list("shared_warehouse_id", flat=True),
        *models.Binding.objects.values_list("warehouse_id", flat=True).distinct(),
        *map(UUID, unregistered.values_list("key", flat=True)),
    }


def _prefixes_before_repairs() -> list[tuple[UUID, str]]:
    """Each prefix that a repair took from a tenant's registry row, where tables may still lie."""
    repairs = models.Decision.objects.filter(kind="repair-registry", state="applied")
    before = repairs.order_by("applied_at").values_list(
        "params__workspace", "outcome__was__key_prefix"
    )
    tenants = dict(models.Workspace.objects.values_list("slug", "id")) if before else {}
    return [(tenants[slug], prefix) for slug, prefix in before if slug in tenants]


def probe_store() -> None:
    store = open_store()
    store.exists(store.location("probe"))


def _fails(probe: Callable[[], object]) -> bool:
    try:
        probe()
    except errors.Unavailable:
        return True
    return False
