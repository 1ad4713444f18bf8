"""Binds each dataset that the owner's application made to its Iceberg table."""

from collections import Counter
from dataclasses import dataclass, replace
from uuid import UUID

import orjson
from django.db import connection, transaction
from django.db.models import Q

from governance import locks
from governance.estate import attachment
from governance.estate.attach.fit import hidden_rows
from governance.estate.attach.live_constraints import estate_session
from governance.estate.attach.lookup import DatasetClues, ListedTable, Listing
from governance.estate.attach.mapping import Iceberg, Mapping
from governance.estate.attach.verification import MappingVerification, verify
from governance.estate.attach.views import Views
from governance.estate.raw_sql import execute
from governance.models import Binding, Dataset, Installation, Substrate
from storage.catalog import LoadedTable, open_catalog_as_admin

_FORGET = """
    DELETE FROM governance_binding b USING carbon.estate_kept kept
    WHERE (kept.relation, kept.id) = ('datasets', b.dataset_id)
      AND kept.facts ->> 'found_at' = b.location
"""
_KEEP = "SELECT carbon.estate_keep('datasets', key::uuid, value) FROM jsonb_each(%s::jsonb)"


@dataclass(frozen=True)
class Discovery:
    verification: MappingVerification
    # Datasets that lead to the same table as another. None of them is given it.
    contested: list[Dataset]


def discover(*, afresh: bool = False) -> Discovery:
    """Binds datasets, then verifies the mapping. `afresh` first forgets what was found before."""
    mapping = Mapping.attached()
    with locks.session_lock(locks.Lock.DISCOVERY, wait=True), connection.wrap_database_errors:
        views = Views(connection.connection)
        # Before the catalog is read, so that no binding is newer than the listing.
        entries = DatasetClues.read_all(views, mapping.iceberg)
        # The application may give its own table to a dataset that was born on PostgreSQL.
        theirs = Q(birth=None) | Q(storage_backend=Substrate.POSTGRES)
        datasets = Dataset.objects.tables().with_related().filter(theirs).in_bulk()
        listing = Listing.read(open_catalog_as_admin(), Installation.get().shared_warehouse_id)
        with transaction.atomic():
            if afresh:
                execute(_FORGET)
            asking = {datasets[each.id]: each for each in entries if each.id in datasets}
            chosen, contested = _choose(asking, mapping.iceberg, listing, afresh)
            for dataset, table in chosen.items():
                _bind(dataset, table)
            facts = {
                str(dataset.id): {"found_at": table.location, "identity": table.identity}
                for dataset, table in chosen.items()
            }
            execute(_KEEP, [orjson.dumps(facts).decode()])
        bound = Binding.objects.values_list("dataset", "table_uuid")
        tables = {dataset_id: table_uuid for dataset_id, table_uuid in bound if table_uuid}
        verification = verify(views, mapping, entries, listing, tables)
        with estate_session() as session:
            faults = hidden_rows(session, mapping) or verification.faults
        verification = replace(verification, faults=faults)
        attachment.remember(verification=verification, contested=[str(each) for each in contested])
    return Discovery(verification, contested)


def _choose(
    datasets: dict[Dataset, DatasetClues], how: Iceberg, listing: Listing, afresh: bool
) -> tuple[dict[Dataset, ListedTable], list[Dataset]]:
    bindings = {each.dataset_id: each for each in Binding.objects.exclude(table_uuid=None)}
    holders = {each.table_uuid: each.dataset_id for each in bindings.values()}
    wanted: dict[Dataset, ListedTable] = {}
    contested = []
    for dataset, entry in datasets.items():
        candidates = listing.candidates(entry, how)
        if bound := bindings.get(dataset.id):
            if not (afresh or hasattr(dataset, "binding")):
                continue  # Carbon gave it a table meanwhile.
            # It stays with a table that Carbon made or moved, or that it was renamed away from.
            same = listing.index.get(str(bound.table_uuid), ())
            ids = [each.uuid for each in candidates]
            if any(each.ref == bound.ref for each in same) and bound.table_uuid not in ids[1:]:
                continue
        if candidates and holders.get(candidates[0].uuid, dataset.id) != dataset.id:
            contested.append(dataset)
        elif candidates:
            wanted[dataset] = candidates[0]
    claims = Counter(table.uuid for table in wanted.values())
    contested += [dataset for dataset, table in wanted.items() if claims[table.uuid] > 1]
    return {key: table for key, table in wanted.items() if claims[table.uuid] == 1}, contested


def _bind(dataset: Dataset, table: ListedTable) -> None:
    """Replaces only the binding that was seen, since Carbon may have made another since."""
    if hasattr(dataset, "binding"):
        Binding.objects.filter(dataset=dataset, location=dataset.binding.location).delete()
    loaded = LoadedTable(table.ref, table.uuid, table.location, "", "")
    Binding.objects.bulk_create([Binding.to(loaded, Dataset(dataset.id))], ignore_conflicts=True)


def recorded_tables(views: Views) -> dict[UUID, UUID]:
    """Returns, by dataset, the tables that a Carbon in the checked database made itself."""
    readable = """
        SELECT array_agg(c.relname::text)
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = 'carbon' AND relname IN ('governance_binding', 'estate_kept')
          AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    """
    [(names,)] = views.session.execute(readable)
    if "governance_binding" not in (names or ()):
        return {}
    query = "SELECT dataset_id, table_uuid FROM carbon.governance_binding WHERE table_uuid NOTNULL"
    if "estate_kept" in names:
        query += """ AND NOT EXISTS (
            SELECT FROM carbon.estate_kept WHERE id = dataset_id AND facts ->> 'found_at' = location
        )"""
    return dict(views.session.execute(query))
