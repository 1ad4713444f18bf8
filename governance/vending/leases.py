"""Opening a lease, collecting its credentials, and ending it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from governance import jobs
from governance.access import audit
from governance.models import Lease, LeasedObject, Principal, Privilege
from governance.refusals import Forbidden, Invalid, LeaseEnded, NotFound, Refusal
from governance.vending import belt, events, vault
from governance.vending.credentials import record_hand_out, require_minting, vend
from governance.vending.privileges import authorize
from governance.vending.targets import Target
from storage.credentials import Credential

DEFAULT_TERM = timedelta(days=1)
LEAST_LIFE = timedelta(minutes=5)  # An engine asks again at once for one that has less.

# These end a lease. Any other refusal, such as a mirror's lag, may pass.
ENTITLEMENT_LOST = (Forbidden, NotFound)


@dataclass(frozen=True)
class Collection:
    """By dataset id. One object that cannot be served does not hold back the rest."""

    credentials: dict[UUID, Credential] = field(default_factory=dict)
    refused: dict[UUID, Refusal] = field(default_factory=dict)


def visible_leases(actor: Principal) -> QuerySet[Lease]:
    return Lease.objects.all() if actor.role else Lease.objects.filter(holder=actor)


@transaction.atomic
def open_lease(
    dataset_ids: Sequence[UUID],
    privilege: Privilege,
    *,
    ends_at: datetime | None = None,
    actor: Principal,
) -> Lease:
    now, ids = timezone.now(), list(dict.fromkeys(dataset_ids))
    ends_at = ends_at or now + DEFAULT_TERM
    if not now < ends_at <= now + Lease.LONGEST:
        raise Invalid(f"A lease ends within the next {Lease.LONGEST.days} days.", field="ends_at")
    if not 0 < len(ids) <= Lease.MAX_OBJECTS:
        raise Invalid(f"A lease covers 1 to {Lease.MAX_OBJECTS} objects.", field="objects")
    for dataset_id in ids:
        target = authorize(dataset_id, privilege, actor=actor, action="lease")
        with events.refusals_recorded(target, privilege, actor=actor, action="lease"):
            belt.scope_within_bounds(target, privilege)
            require_minting()
    lease = Lease.objects.create(holder=actor, privilege=privilege, ends_at=ends_at)
    LeasedObject.objects.bulk_create(
        LeasedObject(lease=lease, dataset_id=each, renew_at=now) for each in ids
    )
    audit.record("lease-opened", lease, actor=actor, objects=ids, ends_at=ends_at)
    jobs.enqueue("renew_lease", lease.id)
    return lease


def collect(lease: Lease, *, actor: Principal) -> Collection:
    """Asks everything again that was asked when the lease was opened."""
    privilege, collection = Privilege(lease.privilege), Collection()
    if lease.ends_at <= timezone.now():
        end(lease, Lease.Ending.EXPIRED, actor=Principal.system())
    if refusal := _not_held(lease, actor) or _ended(lease):
        for leased in lease.leased.select_related("dataset__project", "dataset__binding"):
            target = Target.of(leased.dataset)
            events.record_refusal(target, privilege, refusal, actor=actor, action="collect")
        raise refusal
    targets = {}
    for leased in lease.leased.all():
        try:
            targets[leased] = authorize(leased.dataset_id, privilege, actor=actor, action="collect")
        except ENTITLEMENT_LOST as lost:
            end(lease, Lease.Ending.REVOKED, actor=Principal.system())
            raise LeaseEnded(f"This lease has ended. {lost.detail}") from None
        except Refusal as passing:
            collection.refused[leased.dataset_id] = passing
    for leased, target in targets.items():
        try:
            collection.credentials[leased.dataset_id] = _hand_out(leased, target, privilege, actor)
        except Refusal as passing:
            collection.refused[leased.dataset_id] = passing
    return collection


def release(lease: Lease, *, actor: Principal) -> None:
    if refusal := _not_held(lease, actor):
        raise refusal
    end(lease, Lease.Ending.RELEASED, actor=actor)


@transaction.atomic
def end(lease: Lease, ending: Lease.Ending, *, actor: Principal) -> None:
    """Only the first ending counts. What was collected already lives out its time."""
    live = Lease.objects.filter(id=lease.id, ended_at=None)
    if live.update(ended_at=timezone.now(), ending=ending):
        LeasedObject.objects.filter(lease=lease).update(ciphertext="", expires_at=None)
        audit.record("lease-ended", lease, actor=actor, ending=ending)
    lease.refresh_from_db()


def _hand_out(
    leased: LeasedObject, target: Target, privilege: Privilege, actor: Principal
) -> Credential:
    waiting = vault.decrypt(leased.ciphertext)
    if waiting and waiting.expires_at - timezone.now() >= LEAST_LIFE:
        with events.refusals_recorded(target, privilege, actor=actor, action="collect"):
            scope = belt.scope_within_bounds(target, privilege)
        if waiting.prefix == scope.location:
            record_hand_out(target, privilege, waiting, actor=actor, action="collect")
            return waiting
    # The worker is behind, the key was retired or the table has moved. The holder need not care.
    return vend(target, privilege, actor=actor, action="collect")


def _not_held(lease: Lease, actor: Principal) -> Refusal | None:
    if lease.holder_id == actor.id:
        return None
    return Forbidden(f"Only {lease.holder} may collect or end this lease.")


def _ended(lease: Lease) -> Refusal | None:
    if lease.ended_at is None:
        return None
    return LeaseEnded(f"This lease has ended: {lease.get_ending_display()}. Open a new one.")
