"""Brings a mirror's table up to its PostgreSQL rows, and says so in the sync log only once the
copy has been read back."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import UUID

from django.db import connection, transaction
from django.utils import timezone

from governance import jobs, locks
from governance.door.mirror import log
from governance.door.mirror.copying import Copied, SyncStopped, copy
from governance.gate.mirrors import give_table
from governance.models import Dataset, DeletedKey, Mirror, SyncRequest
from governance.refusals import Refusal, is_outage
from storage.errors import BadRequest, CommitConflict, CommitUnknown, StorageError, Unavailable

logger = logging.getLogger(__name__)

MAX_PAUSE = timedelta(minutes=5)


def request_sync(dataset: Dataset) -> None:
    """Call it in the transaction of the write, so that neither commits without the other."""
    log.open_entry(dataset)
    SyncRequest.objects.bulk_create(
        [SyncRequest(dataset=dataset)],
        update_conflicts=True,
        unique_fields=["dataset"],
        update_fields=["requested_at", "not_before", "failures"],
    )
    jobs.enqueue("sync_mirror", dataset.id)


def sync_now(dataset: Dataset, *, recopy: bool = False, approved: str | None = None) -> None:
    """For a decision, which must know how its sync ended. An outage is raised as it is."""
    with locks.session_lock("sync", dataset.id, wait=True):
        try:
            sync(dataset.id, recopy=recopy, approved=approved)
        except (SyncStopped, Refusal, StorageError) as error:
            if is_outage(error):
                raise
            with transaction.atomic():
                log.open_entry(dataset)
                log.fail_entries(dataset.id, str(error))
            raise SyncStopped(str(error)) from None


def send_due() -> None:
    due = SyncRequest.objects.filter(not_before__lte=timezone.now())
    for dataset_id in due.values_list("dataset", flat=True):
        if locks.is_free("sync", dataset_id):
            # A busy worker's queue is not filled with one request again and again.
            due.filter(dataset=dataset_id).update(not_before=timezone.now() + timedelta(seconds=30))
            jobs.enqueue("sync_mirror", dataset_id)


def run_requested(dataset_id: UUID) -> None:
    """The worker's part. A write during a sync renews the request, and is copied next."""
    requests = SyncRequest.objects.filter(dataset=dataset_id)
    with locks.session_lock("sync", dataset_id) as ours:
        while ours and (request := requests.first()):
            try:
                sync(dataset_id, recopy=request.recopy_asked_at is not None)
            except (Unavailable, CommitConflict, CommitUnknown) as error:
                logger.warning("The sync of %s will be tried again: %s", dataset_id, error)
                pause = min(timedelta(seconds=2 ** min(request.failures, 10)), MAX_PAUSE)
                requests.update(failures=request.failures + 1, not_before=timezone.now() + pause)
                return
            except (SyncStopped, Refusal, StorageError) as error:
                log.fail_entries(dataset_id, str(error))
            requests.filter(recopy_asked_at=request.recopy_asked_at).update(recopy_asked_at=None)
            requests.filter(requested_at=request.requested_at).delete()


def sync(dataset_id: UUID, *, recopy: bool = False, approved: str | None = None) -> None:
    """The caller holds the lock `sync`. Writers are not held up, unless the caller holds them.

    `recopy` copies every row, whatever the log says has been copied. Rows that exist only in
    Iceberg stop it, unless they are the loss that an owner `approved`.
    """
    tables = Dataset.objects.tables().with_related().with_seal().filter(id=dataset_id)
    dataset = tables.first()
    if dataset is None or dataset.native:
        return
    if why := obstacle(dataset):
        raise SyncStopped(why)
    if not hasattr(dataset, "binding"):
        give_table(dataset)
    with _one_moment():
        dataset = tables.get()
        window = log.window(dataset)
        try:
            copied = copy(dataset, window, everything=recopy, approved=approved)
        except BadRequest as error:
            raise SyncStopped(f"The table cannot take the dataset's columns: {error}") from None
    if copied:
        record(dataset, [each.id for each in window], copied)


def obstacle(dataset: Dataset) -> str | None:
    if log.pending_elsewhere(dataset).exists():
        return "Another writer has a sync pending. If it is dead, propose close-sync."
    return None


@transaction.atomic
def record(dataset: Dataset, transaction_ids: list[UUID], copied: Copied) -> None:
    """The dataset is as it was loaded, `with_seal`, when its rows were read."""
    latest = [dataset.latest_transaction_id] if dataset.latest_transaction_id else []
    log.succeed_entries(dataset, {*transaction_ids, *latest}, has_identity=copied.has_identity)
    DeletedKey.objects.filter(dataset=dataset, transaction_id__in=transaction_ids).delete()
    Mirror.objects.update_or_create(
        dataset=dataset,
        defaults={
            "snapshot_id": copied.snapshot_id,
            "method": copied.method,
            "rows_copied": copied.rows,
            "synced_at": timezone.now(),
        },
    )


@contextmanager
def _one_moment() -> Iterator[None]:
    """The window and the rows must be of one moment. A caller's transaction has the write lock."""
    nested = connection.in_atomic_block
    with transaction.atomic():
        if not nested:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield
