"""Finds the Iceberg table of each dataset that the owner's application made."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import orjson
from django.db import connection, transaction

from governance import locks
from governance.estate.attach.mapping import IDS, PLACEHOLDER, Iceberg, Mapping
from governance.models import Binding, Dataset, Installation, TenantWarehouse
from storage.catalog import LoadedTable, TableRef, open_catalog_as_admin
from storage.errors import BadRequest, NoSuchWarehouse
from storage.tables.shape import Shape

# A table's levels and name, its UUID, or its location.
Clue = tuple[str, ...] | str

_FORGET = """
    DELETE FROM governance_binding b USING carbon.estate_kept kept
    WHERE (kept.relation, kept.id) = ('datasets', b.dataset_id)
      AND kept.facts ->> 'found_at' = b.location
"""
_KEEP = "SELECT carbon.estate_keep('datasets', key::uuid, value) FROM jsonb_each(%s::jsonb)"


@dataclass(frozen=True)
class Found:
    """The little that is held of each table: its metadata can be large."""

    ref: TableRef
    uuid: UUID
    location: str
    identity: tuple[str, ...]

    def binding(self, dataset_id: UUID) -> Binding:
        return Binding.to(
            LoadedTable(self.ref, self.uuid, self.location, "", ""), Dataset(dataset_id)
        )


@dataclass(frozen=True)
class Discovery:
    bound: int
    # Datasets that lead to the same table as another. None of them is given it.
    contested: list[Dataset]


def discover(*, afresh: bool = False) -> Discovery:
    """`afresh` first forgets what an earlier mapping found."""
    how = Mapping.attached().iceberg
    with locks.alone("discovery", wait=True):
        # Before the catalog is read, so that no binding is newer than the listing.
        datasets = list(Dataset.objects.tables().placed().filter(birth=None))
        index = _index() if datasets and (how.names or how.path) else {}
        with transaction.atomic(), connection.cursor() as cursor:
            if afresh:
                cursor.execute(_FORGET)
            chosen, contested = _choose(datasets, how, index, afresh)
            for dataset, table in chosen.items():
                _bind(dataset, table)
            facts = {
                str(dataset.id): {"found_at": table.location, "identity": table.identity}
                for dataset, table in chosen.items()
            }
            cursor.execute(_KEEP, [orjson.dumps(facts).decode()])
    return Discovery(Binding.objects.exclude(table_uuid=None).count(), contested)


def _index() -> dict[Clue, list[Found]]:
    catalog = open_catalog_as_admin()
    index: dict[Clue, list[Found]] = {}
    for warehouse in catalog.warehouses():
        with suppress(NoSuchWarehouse):
            for table in catalog.tables(warehouse.id):
                found = Found(table.ref, table.uuid, table.location, _identity(table))
                named = (*table.ref.namespace, table.ref.name)
                for clue in (named, str(table.uuid), table.location.rstrip("/")):
                    index.setdefault(clue, []).append(found)
    return index


def _identity(table: LoadedTable) -> tuple[str, ...]:
    try:
        return Shape.from_metadata(table.metadata).identity
    except BadRequest:
        return ()


def _choose(
    datasets: list[Dataset], how: Iceberg, index: dict[Clue, list[Found]], afresh: bool
) -> tuple[dict[Dataset, Found], list[Dataset]]:
    shared = Installation.get().shared_warehouse_id
    registry = dict(TenantWarehouse.objects.values_list("workspace", "warehouse_id"))
    bindings = {each.dataset_id: each for each in Binding.objects.exclude(table_uuid=None)}
    holders = {each.table_uuid: each.dataset_id for each in bindings.values()}
    wanted: dict[Dataset, Found] = {}
    contested = []
    for dataset in datasets:
        homes = [registry.get(dataset.workspace_id), shared]
        candidates = list(_candidates(dataset, how, index, homes))
        if bound := bindings.get(dataset.id):
            if not (afresh or hasattr(dataset, "binding")):
                continue  # Carbon gave it a table meanwhile.
            # It stays with a table that Carbon made or moved, or that it was renamed away from.
            is_live = any(each.ref == bound.ref for each in index.get(str(bound.table_uuid), ()))
            ids = [each.uuid for each in candidates]
            if is_live and bound.table_uuid not in ids[1:]:
                continue
        if candidates and holders.get(candidates[0].uuid, dataset.id) != dataset.id:
            contested.append(dataset)
        elif candidates:
            wanted[dataset] = candidates[0]
    claims = Counter(table.uuid for table in wanted.values())
    contested += [dataset for dataset, table in wanted.items() if claims[table.uuid] > 1]
    return {key: table for key, table in wanted.items() if claims[table.uuid] == 1}, contested


def _candidates(
    dataset: Dataset, how: Iceberg, index: dict[Clue, list[Found]], homes: list[UUID | None]
) -> Iterator[Found]:
    """Best first. Only a name with the dataset's own id is trusted outside its tenant's homes."""
    seen = set()
    for clue in _clues(dataset, how):
        tables = index.get(clue, [])
        at_home = [each for home in homes for each in tables if each.ref.warehouse_id == home]
        is_own = dataset.id.hex in "".join(clue).replace("-", "").replace("_", "")
        for table in at_home + (tables if is_own else []):
            if table.uuid not in seen:
                seen.add(table.uuid)
                yield table


def _clues(dataset: Dataset, how: Iceberg) -> Iterator[Clue]:
    if how.path and (clue := _recorded(dataset.metadata, how.path)):
        yield clue
    words = {"name": dataset.name, "workspace": dataset.project.workspace.slug}
    words["schema"] = dataset.schema.name if dataset.schema else ""
    words["catalog"] = dataset.schema.catalog.name if dataset.schema else ""
    for name in IDS:
        value = str(getattr(dataset, name))
        words |= {name: value, f"{name}_hex": value.replace("-", "")}
        words[f"{name}_snake"] = value.replace("-", "_")
    for template in how.names:
        yield tuple(PLACEHOLDER.sub(lambda at: words[at[1]], part) for part in template.split("."))


def _recorded(document: Any, path: list[str]) -> Clue | None:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    match document:
        case str() if "://" in document or "." not in document:
            return document.rstrip("/")
        case str():
            return tuple(document.split("."))
        case {"namespace": levels, "table": name} | {"namespace": levels, "name": name}:
            parts = [*(levels if isinstance(levels, list) else str(levels).split(".")), name]
            return tuple(map(str, parts))
    return None


def _bind(dataset: Dataset, table: Found) -> None:
    """Only in place of the binding that was seen: Carbon may have made another since."""
    if hasattr(dataset, "binding"):
        Binding.objects.filter(dataset=dataset, location=dataset.binding.location).delete()
    Binding.objects.bulk_create([table.binding(dataset.id)], ignore_conflicts=True)
