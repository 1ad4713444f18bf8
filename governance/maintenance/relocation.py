"""Moves the files of one table, volume or view to another warehouse, safely across a crash.

The intent is recorded, the bytes are copied and verified, the catalog moves, and then the binding
does. Between the last two the old name is still readable and takes no commit, and whoever next
holds the location's lock, the sweep or the resumed task, finishes the move.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from uuid import UUID, uuid4

import orjson
from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from governance import models
from governance.access import audit
from governance.datasets.commits import lock_for_write
from governance.datasets.views import save_view
from governance.datasets.warehouses import VIEWS, VOLUMES
from governance.estate import table_names
from governance.gate.new_tables import opaque_name
from governance.maintenance.table_locks import lock_location, lock_writers
from governance.refusals import Conflict
from storage import errors
from storage.catalog import LoadedTable, Occupant, TableRef, Warehouse, open_catalog_as_admin
from storage.messages import _
from storage.objects import open_store
from storage.tables.relocate import CannotRelocate, FolderCopy, TableCopy, Versions

logger = logging.getLogger(__name__)

# After this many, a table that keeps changing makes its writers wait for the catching up too.
UNLOCKED_ATTEMPTS = 3
ATTEMPTS = 10
KEEPS_CHANGING = _("A writer that goes round Carbon never lets it rest. Pause that writer.")
# How long a copy that an outage cut short waits for another decision to go on with it.
RESUMABLE_FOR = timedelta(days=1)
# How often a volume's old place is looked at, while a credential for it may be in use.
FOLLOWED_EVERY = timedelta(minutes=1)


def moves_of(decision: models.Decision) -> QuerySet[models.FormerLocation]:
    return models.FormerLocation.objects.filter(decision=decision)


def move_dataset(dataset_id: UUID, to: Warehouse, decision: models.Decision) -> None:
    """Moves a table or volume, unless it is there already or has been dropped."""
    away = models.Binding.objects.filter(dataset=dataset_id).exclude(warehouse_id=to.id)
    away = away.exclude(dataset__status=models.Dataset.Status.DELETED)
    while binding := away.first():
        with lock_location(binding.location):
            if away.filter(location=binding.location).exists():
                try:
                    ref = binding.ref if binding.table_uuid else None
                    _move(binding.location, ref, dataset_id, to, decision)
                except errors.NotFound:
                    if away.exists():
                        raise


def move_unlinked_table(table: Occupant, to: Warehouse, decision: models.Decision) -> None:
    """Moves a table that has no dataset. The caller has locked its location."""
    _move(table.location, table.ref, None, to, decision)


@transaction.atomic
def move_view(dataset_id: UUID, to: Warehouse, decision: models.Decision) -> None:
    """Writes a view's metadata file anew in the other warehouse, from the database's copy."""
    dataset = lock_for_write(dataset_id)
    view = models.ViewMetadata.objects.get(dataset=dataset)
    location = open_store().location(f"{to.key_prefix}{VIEWS}/{uuid4()}")
    save_view(dataset, orjson.loads(view.text) | {"location": location}, view.metadata_location)
    _record(decision, dataset, view.location, location)


def sweep_relocations() -> None:
    """Finishes or removes moves that were cut short, and passes on late writes to volumes."""
    now = timezone.now()
    for pk, source in models.Relocation.objects.values_list("id", "source_location"):
        with _log_failure(source), lock_location(source, wait=False) as ours:
            current = models.Relocation.objects.select_related("decision").filter(id=pk)
            if ours and (left := current.first()) and not _finish_if_moved(left):
                ended = left.decision.state not in models.Decision.OPEN
                if ended and left.started_at < now - RESUMABLE_FOR:
                    _abandon(left)
    expired = now - timedelta(seconds=settings.CREDENTIAL_SECONDS)
    followed = models.FormerLocation.objects.filter(copied_through__isnull=False).order_by(
        "left_at"
    )
    due = Q(left_at__lt=expired) | Q(copied_through__lt=now - FOLLOWED_EVERY)
    due |= Q(versions__isnull=True)
    for location in followed.filter(due).values_list("location", flat=True):
        with _log_failure(location), lock_location(location, wait=False) as ours:
            if ours and (former := followed.filter(location=location).first()):
                # What is still to arrive from an earlier move has to be passed on.
                is_fed = followed.filter(moved_to=location).exists()
                _follow_volume(former, is_last=former.left_at < expired and not is_fed)


def _move(
    source: str,
    ref: TableRef | None,
    dataset_id: UUID | None,
    to: Warehouse,
    decision: models.Decision,
) -> None:
    relocation = models.Relocation.objects.filter(source_location=source).first()
    if relocation and _finish_if_moved(relocation):
        return
    if relocation and relocation.target_warehouse_id == to.id and not _may_be_in_use(relocation):
        relocation.decision, relocation.dataset_id = decision, dataset_id
        relocation.save()
    else:
        if relocation:
            _abandon(relocation)
        # Always a new folder: one that was left earlier may be about to be purged.
        folder = f"{to.key_prefix}{'' if ref else f'{VOLUMES}/'}{uuid4()}"
        relocation = models.Relocation.objects.create(
            decision=decision,
            dataset_id=dataset_id,
            source_location=source,
            target_warehouse_id=to.id,
            target_location=open_store().location(folder),
        )
    try:
        if ref:
            _move_table(relocation, ref)
        else:
            _move_volume(relocation)
    except errors.Unavailable:
        raise
    except (Conflict, errors.StorageError) as error:
        if not _finish_if_moved(relocation):
            if not isinstance(error, errors.CommitUnknown):  # It may yet land, and need the copy.
                _abandon(relocation)
            raise


def _move_table(relocation: models.Relocation, ref: TableRef) -> None:
    copy = TableCopy(relocation.source_location, relocation.target_location)
    for attempt in range(ATTEMPTS):
        with suppress(errors.CommitConflict):
            table, file = _catch_up(copy, relocation, ref)
            with _lock_unless_dropped(relocation):
                if attempt >= UNLOCKED_ATTEMPTS:
                    table, file = _catch_up(copy, relocation, ref)
                moved = _swap(table, file, relocation)
                _finish(relocation, moved.ref)
                return
    raise Conflict(KEEPS_CHANGING)


def _catch_up(
    copy: TableCopy, relocation: models.Relocation, ref: TableRef
) -> tuple[LoadedTable, str]:
    catalog = open_catalog_as_admin()
    table = catalog.load_table(ref)
    if table.location != relocation.source_location:
        raise Conflict(_("Another table has taken its name in the catalog. Run a census."))
    try:
        return table, copy.catch_up(table)
    except CannotRelocate:
        if catalog.load_table(ref).metadata_location == table.metadata_location:
            raise
        raise errors.CommitConflict(_("A missing file may have expired during the copy")) from None


def _swap(table: LoadedTable, file: str, relocation: models.Relocation) -> LoadedTable:
    """Points the catalog at the copy. The table keeps its name, unless that is taken there."""
    catalog, location = open_catalog_as_admin(), relocation.target_location
    ref = replace(table.ref, warehouse_id=relocation.target_warehouse_id)
    try:
        return catalog.move_table(table, ref, file, location)
    except errors.AlreadyExists:
        return catalog.move_table(table, replace(ref, name=opaque_name()), file, location)


def _move_volume(relocation: models.Relocation) -> None:
    copy = FolderCopy(relocation.source_location, relocation.target_location)
    copy.catch_up()
    with _lock_unless_dropped(relocation):
        copy.catch_up()
        # No lock holds back whoever has a credential, so the sweep goes on looking.
        _finish(relocation, None, versions=copy.verify())


@contextmanager
def _lock_unless_dropped(relocation: models.Relocation) -> Iterator[None]:
    with lock_writers(relocation.dataset_id) as dataset:
        if dataset and dataset.status == models.Dataset.Status.DELETED:
            raise errors.NotFound(_("It was dropped during the move"))
        yield


def _finish_if_moved(relocation: models.Relocation) -> bool:
    near, occupants = relocation.target_location, []
    with suppress(errors.NotFound):
        occupants = open_catalog_as_admin().occupants(relocation.target_warehouse_id, near=near)
    if not occupants:
        return False
    with transaction.atomic():
        if relocation.dataset_id:
            lock_for_write(relocation.dataset_id)
            # A drop since the crash went to the old name, so it must be sent again.
            models.Drop.objects.filter(dataset=relocation.dataset_id).update(settled=False)
        _finish(relocation, occupants[0].ref)
    return True


def _finish(
    relocation: models.Relocation, ref: TableRef | None, *, versions: Versions | None = None
) -> None:
    source, target = relocation.source_location, relocation.target_location
    models.Binding.objects.filter(dataset=relocation.dataset_id).update(
        warehouse_id=relocation.target_warehouse_id,
        location=target,
        **({"name": ref.name} if ref else {}),
    )
    if ref and relocation.dataset_id:
        table_names.record(relocation.dataset_id)
    _record(relocation.decision, relocation.dataset, source, target, versions)
    models.Relocation.objects.filter(id=relocation.id).delete()


def _record(
    decision: models.Decision,
    dataset: models.Dataset | None,
    source: str,
    target: str,
    versions: Versions | None = None,
) -> None:
    former = models.FormerLocation.objects.create(
        decision=decision,
        dataset=dataset,
        location=source,
        moved_to=target,
        copied_through=None if versions is None else timezone.now(),
        versions=versions,
    )
    actor, subject = decision.decider or models.Principal.system(), dataset or former
    audit.record("relocated", subject, actor=actor, was=source, now=target, decision=decision.id)


def _abandon(relocation: models.Relocation) -> None:
    """Deletes the copy. Call it only once the catalog has said that it does not point there."""
    if not _may_be_in_use(relocation):
        open_store().delete_prefix(relocation.target_location)
    models.Relocation.objects.filter(id=relocation.id).delete()


def _may_be_in_use(relocation: models.Relocation) -> bool:
    """After a restore, the move may have ended, and its copy may hold later writes."""
    return models.Restore.objects.may_hide_outcome(relocation.started_at)


def _follow_volume(former: models.FormerLocation, *, is_last: bool) -> None:
    """Repeats at the new place what old credentials have written and deleted at the old."""
    assert former.copied_through
    copy, versions, now = FolderCopy(former.location, former.moved_to), None, timezone.now()
    if models.Binding.objects.filter(dataset=former.dataset_id).exists():
        before = former.versions
        if before is None:  # An earlier release moved it.
            before = copy.versions_as_of(former.copied_through, former.left_at)
        versions = copy.follow(before)
    is_over = is_last or versions is None
    models.FormerLocation.objects.filter(id=former.id).update(
        copied_through=None if is_over else now, versions=None if is_over else versions
    )


@contextmanager
def _log_failure(location: str) -> Iterator[None]:
    try:
        yield
    except errors.StorageError as error:
        logger.warning("The move at %s is left to the next sweep: %s", location, error)
