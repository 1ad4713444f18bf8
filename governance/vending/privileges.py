"""Who may be given access to a dataset's bytes, and which datasets have bytes to give."""

from uuid import UUID

from django.db import connection

from governance.access.privileges import ancestry, require, visible_dataset
from governance.models import Dataset, Principal, Privilege, Substrate, compiled
from governance.refusals import MirrorLags, MirrorReadOnly, NoBytes, NotFound
from governance.vending import events
from governance.vending.targets import Target

_HELD = f"""
    SELECT bool_or(privilege = 'TABLE_WRITE_DATA'), {compiled.native("%%(dataset)s")}
    FROM governance_grant
    WHERE scope_id = ANY(%(scopes)s) AND privilege IN ('TABLE_READ_DATA', 'TABLE_WRITE_DATA')
      AND (principal_id = %(actor)s OR principal_id IN (
        SELECT g.id FROM governance_principal_groups m
        JOIN governance_principal g ON g.id = m.to_principal_id AND g.is_active
        WHERE m.from_principal_id = %(actor)s
      ))
"""


def data_privilege(actor: Principal, dataset: Dataset) -> Privilege | None:
    """The most that may be vended on a dataset loaded `placed`. A mirror is never writable."""
    if not actor.is_active:
        return None
    ids = {"actor": actor.id, "dataset": dataset.id}
    with connection.cursor() as cursor:
        cursor.execute(_HELD, {**ids, "scopes": ancestry(dataset)})
        writes, native = cursor.fetchone()
    if writes is None:
        return None
    mirror = dataset.storage_backend == Substrate.POSTGRES and not native
    return Privilege.TABLE_WRITE_DATA if writes and not mirror else Privilege.TABLE_READ_DATA


def authorize(dataset_id: UUID, privilege: Privilege, *, actor: Principal, action: str) -> Target:
    """For a caller who names an object by its id. Every refusal is an access event."""
    try:
        dataset = visible_dataset(actor, dataset_id)
    except NotFound as refusal:
        if hidden := Dataset.objects.placed().filter(id=dataset_id).first():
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
