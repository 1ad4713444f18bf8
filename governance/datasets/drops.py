"""Drops and undrops tables, views and volumes.

The database decides, and the catalog follows: a `Drop` that is not settled is a table that the
catalog has yet to drop.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from uuid import UUID

from django.core.cache import cache
from django.db import DatabaseError, transaction
from django.utils import timezone

from governance import locks
from governance.access import audit
from governance.access.privileges import describable_datasets, require
from governance.datasets.commits import lock_for_write, lock_live
from governance.datasets.placement import claim_name
from governance.models import (
    Binding,
    Dataset,
    DatasetRow,
    Decision,
    Drop,
    Principal,
    Privilege,
    Schema,
    Substrate,
    ViewMetadata,
)
from governance.refusals import BytesGone, Conflict, Invalid, NotFound
from storage import errors
from storage.catalog import Json, Occupant, metadata, open_catalog_as_admin
from storage.messages import _
from storage.objects import contains, open_store
from storage.tables.manifests import read_manifest, read_manifest_list

logger = logging.getLogger(__name__)


@transaction.atomic
def drop_object(dataset_id: UUID, *, purge: bool, actor: Principal) -> Drop:
    """Soft-deletes an object and frees its name. With `purge`, its bytes go when that expires."""
    dataset = lock_live(dataset_id)
    require(actor, Privilege.MANAGE, dataset)
    if purge and dataset.storage_backend == Substrate.SUPABASE_STORAGE:
        why = _("Carbon never touches supabase_storage, so cannot purge it.")
        raise Invalid(why, field="purge")
    _require_unprotected(dataset)
    drop = Drop.objects.create(
        dataset=dataset,
        actor=actor,
        catalog=dataset.schema.catalog if dataset.schema else None,
        schema_name=dataset.schema.name if dataset.schema else "",
        purge=purge,
        held=_count_held(dataset),
        expires_at=timezone.now() + Drop.KEPT_FOR,
    )
    Dataset.objects.filter(id=dataset.id).update(status=Dataset.Status.DELETED)
    audit.record("dropped", dataset, actor=actor, purge=purge, expires_at=drop.expires_at)
    transaction.on_commit(partial(_try, _settle, dataset.id))
    return drop


@transaction.atomic
def undrop_object(dataset_id: UUID, *, name: str | None = None, actor: Principal) -> Dataset:
    """Restores a dropped object, under its old name unless another is given."""
    drop = None
    if describable_datasets(actor).filter(id=dataset_id).exists():
        dataset = lock_for_write(dataset_id)
        drop = Drop.objects.filter(dataset=dataset, expires_at__gt=timezone.now()).first()
    if drop is None:
        why = _("There is no dropped object {dataset} that {actor} can restore.")
        raise NotFound(why.format(dataset=dataset_id, actor=actor))
    require(actor, Privilege.MANAGE, dataset)
    if dataset.schema is None and drop.catalog_id:
        dataset.schema = _successor_schema(drop, actor)
    dataset.name = name or dataset.name
    if dataset.schema:
        claim_name(dataset.schema, dataset.name)
    table = _table_of(dataset)
    if missing := _missing_bytes(dataset, table, held=drop.held):
        why = _("The bytes of {dataset} are gone: {missing}. It cannot be restored.")
        raise BytesGone(why.format(dataset=dataset, missing=missing))
    if table and table.dropped:
        unsettle(drop)
        open_catalog_as_admin().undrop_table(table.ref, table.uuid)
    drop.delete()
    dataset.status = Dataset.Status.ACTIVE
    dataset.save(update_fields=["status", "schema", "name"])
    audit.record("undropped", dataset, actor=actor)
    return dataset


@transaction.atomic
def disown(dataset: Dataset, *, decision: Decision, actor: Principal) -> None:
    """Deletes the dataset, and leaves its table in the catalog with no owner."""
    dataset = lock_for_write(dataset.id)
    location = dataset.binding.location
    dataset.binding.delete()
    Dataset.objects.filter(id=dataset.id).update(status=Dataset.Status.DELETED)
    audit.record("disowned", dataset, actor=actor, location=location, decision=decision.id)


def unsettle(drop: Drop) -> None:
    """Marks a drop before the catalog restores its table, so that a crash drops it again."""
    Drop.objects.using("journal").filter(pk=drop.pk).update(settled=False)


def sweep_drops() -> None:
    for dataset_id in Drop.objects.filter(settled=False).values_list("pk", flat=True):
        _try(_settle, dataset_id)
    expired = list(Drop.objects.filter(expires_at__lte=timezone.now()).values_list("pk", flat=True))
    catalog = open_catalog_as_admin()
    if not (expired or cache.add("purged-expired", True, catalog.rests_for.total_seconds())):
        return
    try:
        catalog.purge_expired()
    except errors.StorageError as error:
        logger.warning("Expired tables are not purged yet: %s", error)
        return
    for dataset_id in expired:
        _try(_expire, dataset_id)


def _require_unprotected(dataset: Dataset) -> None:
    """Refuses a protected table. If the catalog cannot be asked, it keeps such a table itself."""
    with suppress(errors.StorageError):
        if _is_protected(dataset.id):
            why = _(
                "The catalog protects the table of {dataset} against deletion. Lift the "
                "protection there first."
            )
            raise Conflict(why.format(dataset=dataset))


def _is_protected(dataset_id: UUID) -> bool:
    binding = Binding.objects.filter(dataset=dataset_id).first()
    if binding and binding.table_uuid:
        return open_catalog_as_admin().is_protected(binding.ref, binding.table_uuid)
    return False


def _try(step: Callable[[Drop], None], dataset_id: UUID) -> None:
    try:
        with transaction.atomic():
            is_idle = locks.lock_dataset(dataset_id, wait=False)
            if is_idle and (drop := Drop.objects.filter(dataset=dataset_id).first()):
                step(drop)
    except (DatabaseError, errors.StorageError) as error:
        logger.warning("The drop of %s is left to the next sweep: %s", dataset_id, error)


def _settle(drop: Drop) -> None:
    if binding := Binding.objects.filter(dataset=drop.pk, table_uuid__isnull=False).first():
        with suppress(errors.NotFound):
            open_catalog_as_admin().drop_table(
                binding.ref, purge=False, until=drop.expires_at, keep_files=not drop.purge
            )
    Drop.objects.filter(pk=drop.pk).update(settled=True)


def _expire(drop: Drop) -> None:
    """Ends a drop. Files that stay keep their binding, so no other tenant can register them."""
    if not drop.settled or _is_protected(drop.pk):
        return
    if drop.purge:
        bindings = Binding.objects.filter(dataset=drop.pk)
        views = ViewMetadata.objects.filter(dataset=drop.pk)
        # The catalog has purged a table's files. It knows nothing of volumes and views.
        for folders in (bindings.filter(table_uuid=None), views):
            for location in folders.values_list("location", flat=True):
                open_store().delete_prefix(location)
        for rows in (bindings, views, DatasetRow.objects.filter(dataset=drop.pk)):
            rows.delete()
    audit.record("purged" if drop.purge else "expired", drop.dataset, actor=Principal.system())
    drop.delete()


def _successor_schema(drop: Drop, actor: Principal) -> Schema:
    schema = Schema.objects.filter(catalog=drop.catalog_id, name=drop.schema_name).first()
    if schema is None:
        why = _("Its schema {schema} was dropped too. Create that again first.")
        raise Conflict(why.format(schema=drop.schema_name))
    require(actor, Privilege.CREATE, schema)
    return schema


def _table_of(dataset: Dataset) -> Occupant | None:
    if not (hasattr(dataset, "binding") and dataset.binding.table_uuid):
        return None
    binding = dataset.binding
    with suppress(errors.NotFound):
        for table in open_catalog_as_admin().occupants(binding.warehouse_id, near=binding.location):
            if table.uuid == binding.table_uuid:
                return table
    return None


def _count_held(dataset: Dataset) -> int:
    """Counts what no manifest lists: a volume's files, or rows in PostgreSQL."""
    if dataset.kind == Dataset.Kind.VOLUME and hasattr(dataset, "binding"):
        return sum(1 for __ in open_store().list(dataset.binding.location))
    return 0 if dataset.native else dataset.rows.count()


def _missing_bytes(dataset: Dataset, table: Occupant | None, *, held: int) -> str | None:
    """Says what is gone. A mirror needs only its rows: its table can be copied again."""
    if dataset.native:
        if table is None:
            return _("the catalog no longer has its table")
        absent = _first_absent(table)
        return absent and _("{location} is missing").format(location=absent)
    if (left := _count_held(dataset)) < held:
        if dataset.kind == Dataset.Kind.VOLUME:
            return _("{left:,} of its {held:,} files are left").format(left=left, held=held)
        return _("{left:,} of its {held:,} rows are left").format(left=left, held=held)
    return None


def _first_absent(table: Occupant) -> str | None:
    """Finds a file that the current snapshot needs and the bucket lacks."""
    store = open_store()
    present = {store.location(each.key) for each in store.list(table.location)}
    if table.metadata_location not in present:
        return table.metadata_location
    document = metadata.parse(metadata.decode_file(store.get(table.metadata_location)))
    current = document["refs"].get("main", {}).get("snapshot-id")
    snapshot: Json = next((s for s in document["snapshots"] if s["snapshot-id"] == current), {})
    manifest_list: str | None = snapshot.get("manifest-list")
    if manifest_list is None:
        return next((path for path in snapshot.get("manifests", ()) if path not in present), None)
    if manifest_list not in present:
        return manifest_list
    for manifest in read_manifest_list(manifest_list).files:
        if manifest not in present:
            return manifest
        for path in read_manifest(manifest).files:
            if path not in present and contains(table.location, path):
                return path
    return None
