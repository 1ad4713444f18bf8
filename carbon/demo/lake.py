"""Fills the catalog and the bucket.

Neither can be rolled back, so each step may be run again. It knows its own work by name, and
touches nothing else.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from django.conf import settings
from django.db import connections

from carbon.demo import plan
from storage.catalog import TableRef, Warehouse, open_catalog_as_admin
from storage.errors import NoSuchTable
from storage.objects import open_store
from storage.rows.codec import from_records
from storage.tables.table import IcebergTable, table_definition

NAMESPACE = ("datasets",)
THREADS = 4


@dataclass(frozen=True)
class Warehouses:
    shared: Warehouse
    # By tenant.
    registered: dict[str, Warehouse]
    abandoned: dict[str, Warehouse]


def create_warehouses() -> Warehouses:
    catalog = open_catalog_as_admin()
    existing = {(each.name, each.key_prefix): each for each in catalog.warehouses()}

    def create(name: str, prefix: str, *, granted: bool = True) -> Warehouse:
        warehouse = existing.get((name, prefix)) or catalog.create_warehouse(name, prefix)
        if granted:
            catalog.grant(warehouse.id, settings.CATALOG_IDENTITY)
        return warehouse

    warehouses = Warehouses(create(settings.SHARED_WAREHOUSE, settings.SHARED_PREFIX), {}, {})
    for tenant in plan.TENANTS:
        key, drifted = plan.stable_id("workspace", tenant).hex, tenant in plan.DRIFTED
        prefix = f"{settings.TENANT_PREFIX}w_{key}/"
        warehouses.registered[tenant] = create(f"w_{key}", prefix, granted=not drifted)
        if drifted:
            warehouses.abandoned[tenant] = create(f"carbon-test-w-{key}", f"test/w_{key}/")
    return warehouses


def write_tables(
    tables: Iterable[plan.DemoTable], warehouses: Warehouses, advance: Callable[[], None]
) -> dict[str, IcebergTable]:
    """Writes the tables, and returns the live ones by name."""
    catalog, store = open_catalog_as_admin(), open_store()
    dropped = {table.ref.name: table for table in catalog.dropped_tables(warehouses.shared.id)}
    written = {}

    def write(table: plan.DemoTable) -> None:
        tenant = table.misplaced_under
        warehouse = warehouses.abandoned[tenant] if tenant else warehouses.shared
        ref = TableRef(warehouse.id, NAMESPACE, table.name)
        try:
            if not table.dropped:
                written[table.name] = _write_table(ref, table)
            elif table.name in dropped:
                store.delete_prefix(dropped[table.name].location)
            else:
                location = _write_table(ref, table).loaded.location
                catalog.drop_table(ref, purge=False)
                store.delete_prefix(location)
        finally:
            connections.close_all()  # This thread's, which go back to the pool.

    threads = ThreadPoolExecutor(THREADS)
    try:
        for _ in threads.map(write, tables):
            advance()
    finally:
        threads.shutdown(cancel_futures=True)
    return written


def leave_loose_objects() -> None:
    store = open_store()
    store.put(store.location(f"{settings.SHARED_PREFIX}_staging/"), b"")
    for folder in ("", "test/", settings.SHARED_PREFIX):
        store.put(store.location(f"{folder}_probe/can-write.txt"), b"ok\n")


def _write_table(ref: TableRef, table: plan.DemoTable) -> IcebergTable:
    catalog = open_catalog_as_admin()
    # A build that was cut short may have left it whole, or in part.
    with suppress(NoSuchTable):
        left = catalog.load_table(ref)
        if len(left.metadata.get("snapshots", ())) == len(table.snapshots):
            return IcebergTable(catalog, left)
    with suppress(NoSuchTable):
        catalog.drop_table(ref, purge=True)
    created = catalog.create_table(ref, table_definition(table.shape, table.properties))
    iceberg = IcebergTable(catalog, created)
    for rows in table.snapshots:
        iceberg.append(from_records(rows, table.shape).to_reader(), {})
    return iceberg
