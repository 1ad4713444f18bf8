"""Carbon's entries in the sync log, which another application may be writing to as well."""

from collections.abc import Iterable
from uuid import UUID, uuid5

from django.db.models import Exists, OuterRef, QuerySet

from governance.models import Clock, Dataset, DatasetTransaction, SyncLog

Status = SyncLog.Status


def entry_id(transaction_id: UUID) -> UUID:
    """The log has no column for who wrote an entry, so Carbon's are known by their ids."""
    return uuid5(transaction_id, "carbon")


def window(dataset: Dataset) -> list[DatasetTransaction]:
    """Every committed transaction that no sync has copied. There is no watermark, so one that
    committed late is not passed over."""
    copied = SyncLog.objects.filter(transaction=OuterRef("pk"), status=Status.SUCCEEDED)
    committed = dataset.transactions.filter(status=DatasetTransaction.Status.COMMITTED)
    return list(committed.exclude(Exists(copied)).order_by("committed_at", "id"))


def pending_elsewhere(dataset: Dataset) -> QuerySet[SyncLog]:
    pending = dataset.syncs.filter(status=Status.PENDING)
    return pending.exclude(id__in=_own(pending))


def open_entry(dataset: Dataset) -> None:
    """Marks the latest transaction as pending, unless Carbon has copied it."""
    if latest := Dataset.objects.with_seal().get(id=dataset.id).latest_transaction_id:
        entry = SyncLog.objects.filter(id=entry_id(latest))
        entry.filter(status=Status.FAILED).delete()
        if not entry.exists():
            dataset.syncs.create(id=entry_id(latest), transaction_id=latest, status=Status.PENDING)


def succeed_entries(dataset: Dataset, transactions: Iterable[UUID], *, has_identity: bool) -> None:
    outcome = {"status": Status.SUCCEEDED, "has_identity": has_identity, "finished_at": Clock()}
    wanted = {entry_id(each): each for each in transactions}
    # Not an upsert, which a view over an owner's table may not allow.
    present = SyncLog.objects.filter(id__in=wanted)
    present.update(error=None, **outcome)
    absent = wanted.keys() - set(present.values_list("id", flat=True))
    SyncLog.objects.bulk_create(
        SyncLog(id=each, dataset=dataset, transaction_id=wanted[each], **outcome) for each in absent
    )


def fail_entries(dataset_id: UUID, error: str) -> None:
    pending = SyncLog.objects.filter(dataset=dataset_id, status=Status.PENDING)
    own = pending.filter(id__in=_own(pending))
    own.update(status=Status.FAILED, error=error, finished_at=Clock())


def _own(entries: QuerySet[SyncLog]) -> list[UUID]:
    return [entry_id(each) for each in entries.values_list("transaction", flat=True)]
