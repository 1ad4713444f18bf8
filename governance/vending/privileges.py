"""Who may be given access to a dataset's bytes, and which datasets have bytes to give."""

from collections.abc import Sequence
from uuid import UUID

from governance.access.privileges import require, satisfies, visible_dataset
from governance.access.reach import privileges_sql
from governance.models import Dataset, Principal, Privilege, Substrate, compiled
from governance.refusals import MirrorLags, MirrorReadOnly, NoBytes, NotFound
from governance.vending import events
from governance.vending.targets import Target
from storage.prepared import fetch_row

_HELD = f"""
    SELECT {privileges_sql("%%(actor)s", "%%(dataset)s")}, {compiled.native("%%(dataset)s")}
"""


def data_privilege(actor: Principal, dataset: Dataset) -> Privilege | None:
    """The most that may be vended to the actor on that dataset."""
    row = fetch_row(_HELD, {"actor": actor.id, "dataset": dataset.id})
    granted, native = row if row and actor.is_active else (None, None)
    return most_vendable(
        granted or (), writable=native or dataset.storage_backend != Substrate.POSTGRES
    )


def most_vendable(granted: Sequence[str], *, writable: bool) -> Privilege | None:
    """A mirror is never writable."""
    if writable and satisfies(granted, Privilege.TABLE_WRITE_DATA):
        return Privilege.TABLE_WRITE_DATA
    return Privilege.TABLE_READ_DATA if satisfies(granted, Privilege.TABLE_READ_DATA) else None


def authorize(dataset_id: UUID, privilege: Privilege, *, actor: Principal, action: str) -> Target:
    """For a caller who names an object by its id. Every refusal is an access event."""
    try:
        dataset = visible_dataset(actor, dataset_id)
    except NotFound as refusal:
        if hidden := Dataset.objects.with_related().filter(id=dataset_id).first():
            events.record_refusal(Target.of(hidden), privilege, refusal, actor=actor, action=action)
        raise
    target = Target.of(dataset)
    with events.refusals_recorded(target, privilege, actor=actor, action=action):
        require(actor, privilege, dataset)
        if not target.location or dataset.storage_backend == Substrate.SUPABASE_STORAGE:
            raise NoBytes(
                f"The {dataset.kind} {dataset} has no bytes in the bucket. "
                "Credentials are for Iceberg tables and volumes."
            )
        if dataset.storage_backend == Substrate.POSTGRES:
            _check_mirror(Dataset.objects.with_oracle().get(id=dataset.id), privilege)
    return target


def _check_mirror(dataset: Dataset, privilege: Privilege) -> None:
    if dataset.native:
        return
    if privilege == Privilege.TABLE_WRITE_DATA:
        raise MirrorReadOnly(
            f"{dataset} lives in PostgreSQL, and its Iceberg table only follows. "
            "Write its rows through the API, or have it promoted."
        )
    if dataset.latest_transaction_id and not dataset.caught_up:
        raise MirrorLags(
            f"The Iceberg copy of {dataset} lacks its latest transaction. "
            "Try again after the next sync, or read its rows through the API."
        )
