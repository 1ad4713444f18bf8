"""The worker's side of a lease. A task carries the lease's id, and returns nothing."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from governance import jobs, locks
from governance.access.reach import grants_of, reaching_dataset
from governance.models import Dataset, Lease, LeasedObject, Principal, Privilege
from governance.refusals import Refusal
from governance.vending import vault
from governance.vending.credentials import vend
from governance.vending.leases import ENTITLEMENT_LOST, end
from governance.vending.privileges import authorize

RETRY_AFTER = timedelta(seconds=30)


def keep_leases(now: datetime) -> None:
    """Ends the leases that are over, and sends for the renewal of those that are due."""
    live = Lease.objects.filter(ended_at=None)
    for lease in live.filter(ends_at__lte=now):
        end(lease, Lease.Ending.EXPIRED, actor=Principal.system())
    for lease in live.filter(id__in=_without_entitlement().values("lease")):
        end(lease, Lease.Ending.REVOKED, actor=Principal.system())
    for lease_id in live.filter(leased__renew_at__lte=now).values_list("id", flat=True).distinct():
        jobs.enqueue("renew_lease", lease_id)


def renew(lease_id: UUID) -> None:
    with locks.session_lock(locks.Lock.LEASE, lease_id) as taken:
        now = timezone.now()
        live = Lease.objects.filter(id=lease_id, ended_at=None, ends_at__gt=now)
        if not taken or not (lease := live.select_related("holder").first()):
            return
        for leased in lease.leased.filter(renew_at__lte=now):
            try:
                renewed = _renewed(leased, lease)
            except ENTITLEMENT_LOST:
                end(lease, Lease.Ending.REVOKED, actor=Principal.system())
                return
            except Refusal as refusal:
                # The credential that is waiting stays: it may well outlast the trouble.
                renewed = {"problem": refusal.detail, "renew_at": timezone.now() + RETRY_AFTER}
            with transaction.atomic():
                if not live.select_for_update().exists():  # It ended while the store was asked.
                    return
                LeasedObject.objects.filter(id=leased.id).update(**renewed)


def _renewed(leased: LeasedObject, lease: Lease) -> dict[str, Any]:
    privilege = Privilege(lease.privilege)
    target = authorize(leased.dataset_id, privilege, actor=lease.holder, action="renew")
    credential = vend(target, privilege, actor=lease.holder, action="renew")
    now = timezone.now()
    return {
        "ciphertext": vault.encrypt(credential),
        "expires_at": credential.expires_at,
        "renew_at": now + max((credential.expires_at - now) / 2, RETRY_AFTER),
        "problem": "",
    }


def _without_entitlement() -> QuerySet[LeasedObject]:
    """In one query, since every tick asks."""
    grants = grants_of(OuterRef("lease__holder")).filter(
        reaching_dataset("dataset__"),
        Q(privilege=OuterRef("lease__privilege")) | Q(privilege=Privilege.TABLE_WRITE_DATA),
    )
    return LeasedObject.objects.filter(
        ~Exists(grants)
        | Q(lease__holder__is_active=False)
        | Q(dataset__status=Dataset.Status.DELETED),
        lease__ended_at=None,
    )
