"""Fills the estate's tables with plain SQL, going round the gate as the old application did."""

from collections import defaultdict
from datetime import datetime, timedelta
from random import Random
from typing import Any

import orjson
from django.db import connection
from django.utils import timezone

from carbon.demo import plan
from carbon.demo.lake import Warehouses
from carbon.demo.plan import Sink, stable_id
from governance.models import SEAL
from storage.catalog import Json
from storage.rows.codec import from_records, to_records
from storage.tables.table import IcebergTable

FOUNDED = timedelta(days=420)
STUCK_FOR = timedelta(days=5, hours=3)

# By name: its mode, and what it is.
PORTS = {
    "datasets.browse": ("iceberg", "The grid on a dataset's page"),
    "graph.explorer": ("iceberg", "Walks the links between rows"),
    "export.stream": ("iceberg", "Downloads of whole datasets"),
    "dataspace.preview": ("iceberg", "The first rows of a pipeline's input"),
    "sdk.rows": ("iceberg", "Reads by the client libraries"),
    "dashboards.data": ("off", "Charts and tiles"),
    "models.manager": ("off", "Training sets for models"),
    "map.geo": ("off", "Map layers"),
}


class Inserts:
    """Collects rows by table and columns, to send each group with one COPY."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], list[list[Any]]] = defaultdict(list)

    def add(self, table: str, **row: Any) -> None:
        values = [orjson.dumps(v).decode() if isinstance(v, dict) else v for v in row.values()]
        self._rows[table, ", ".join(row)].append(values)

    def send(self) -> None:
        """Copies the tables in the order of their first rows, which puts parents first."""
        with connection.cursor() as cursor:
            for (table, columns), rows in self._rows.items():
                with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)


def fill(
    datasets: list[plan.DemoDataset], warehouses: Warehouses, tables: dict[str, IcebergTable]
) -> None:
    now, inserts = timezone.now(), Inserts()
    for number, slug in enumerate(plan.TENANTS):
        _add_tenant(inserts, slug, warehouses, now - FOUNDED + timedelta(days=45 * number))
    for number, dataset in enumerate(datasets, 1):
        hours = 72 * number + Random(dataset.name).uniform(0, 48)
        created_at = now - FOUNDED + timedelta(hours=hours)
        _add_dataset(inserts, dataset, tables.get(dataset.table_name), created_at)
        for turn, write in enumerate(dataset.writes):
            at = created_at + timedelta(days=9 * turn, minutes=2)
            _add_write(inserts, dataset, turn, now - STUCK_FOR if write.sink is Sink.STUCK else at)
    for port, (mode, _) in PORTS.items():
        inserts.add("lakehouse_read_flags", port=port, mode=mode)
    inserts.send()


def _add_tenant(inserts: Inserts, slug: str, warehouses: Warehouses, at: datetime) -> None:
    workspace, catalog = stable_id("workspace", slug), stable_id("catalog", slug)
    warehouse = warehouses.registered[slug]
    inserts.add("workspaces", id=workspace, slug=slug, name=slug.title(), created_at=at)
    inserts.add(
        "tenant_warehouses",
        workspace_id=workspace,
        warehouse_id=warehouse.id,
        warehouse_name=warehouse.name,
        key_prefix=warehouses.abandoned.get(slug, warehouse).key_prefix,
        dedicated_storage=slug != plan.DATA_OWNER,
    )
    project, schema = stable_id("project", slug), stable_id("schema", slug)
    inserts.add("projects", id=project, workspace_id=workspace, name="Operations", created_at=at)
    inserts.add("catalogs", id=catalog, workspace_id=workspace, name="main", is_default=True)
    inserts.add("schemas", id=schema, catalog_id=catalog, name="default", is_default=True)


def _add_dataset(
    inserts: Inserts, dataset: plan.DemoDataset, table: IcebergTable | None, at: datetime
) -> None:
    both = {"project_id": stable_id("project", plan.DATA_OWNER), "name": dataset.name}
    file = stable_id("file", dataset.name) if dataset.satellite else None
    if file:
        live = dataset.configuration
        inserts.add("project_files", id=file, **both, kind="dataset", metadata=live, created_at=at)
    inserts.add(
        "datasets",
        id=dataset.id,
        **both,
        file_id=file,
        schema_id=stable_id("schema", plan.DATA_OWNER),
        schema=dataset.shape.to_json() if table else None,
        row_count=len(dataset.rows) if table else None,
        size_bytes=table.size_bytes if table else None,
        storage_backend="postgres" if table else "supabase_storage",
        created_at=at,
    )
    if dataset.lives_in(Sink.MIRRORED, Sink.STUCK):
        inserts.add("lakehouse_write_flags", dataset_id=dataset.id, mode="mirror")


def _add_write(inserts: Inserts, dataset: plan.DemoDataset, turn: int, at: datetime) -> None:
    write, transaction = dataset.writes[turn], stable_id("transaction", dataset.name, turn)
    inserts.add(
        "dataset_transactions",
        id=transaction,
        dataset_id=dataset.id,
        status="committed",
        created_at=at - timedelta(seconds=2),
        committed_at=at,
        metadata={"sink": SEAL} if write.sink is Sink.NATIVE else {},
    )
    of = {"dataset_id": dataset.id, "transaction_id": transaction}
    if write.sink in (Sink.POSTGRES, Sink.MIRRORED, Sink.STUCK):
        for row in to_records(from_records(write.rows, dataset.shape)):
            inserts.add("dataset_rows", **of, data=row)
    if write.sink in (Sink.MIRRORED, Sink.STUCK, Sink.NATIVE):
        inserts.add("iceberg_sync_log", **of, **_sync(write.sink, at))


def _sync(sink: Sink, at: datetime) -> Json:
    # A native's row is fabricated: nothing was copied, so it took no time.
    ended = {Sink.MIRRORED: at + timedelta(seconds=4), Sink.NATIVE: at}.get(sink)
    return {
        "status": "succeeded" if ended else "pending",
        "has_identity": ended is not None,  # The old writer never looked.
        "started_at": at,
        "finished_at": ended,
    }
