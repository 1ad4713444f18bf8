"""Celery tasks. Each takes only ids, and is safe to deliver twice."""

from uuid import UUID

from celery import shared_task
from django.utils import timezone

from governance.census import findings, runs
from governance.decisions import approval
from governance.gate.commits import sweep_commits
from governance.gate.drops import sweep_drops
from governance.gate.new_tables import sweep_new_tables
from governance.gate.staging import sweep_staged
from governance.gate.view_files import sweep_view_files
from governance.mirror import sync
from governance.models import IdempotentRequest
from governance.vending import renewals


@shared_task(name="carbon.tick")
def tick() -> None:
    """Beat's one task: starts whatever the database says is due or was left half done."""
    now = timezone.now()
    renewals.keep_leases(now)
    runs.keep_schedule()
    approval.send_due()
    sync.send_due()
    findings.expire_acceptances(now)
    IdempotentRequest.objects.filter(created_at__lt=now - IdempotentRequest.KEPT_FOR).delete()
    sweep_new_tables()
    sweep_commits()
    sweep_staged()
    sweep_view_files()
    sweep_drops()


@shared_task(name="carbon.run_censuses")
def run_censuses() -> None:
    runs.run_censuses()


@shared_task(name="carbon.carry_out_decision")
def carry_out_decision(decision_id: str) -> None:
    approval.carry_out(UUID(decision_id))


@shared_task(name="carbon.sync_mirror")
def sync_mirror(dataset_id: str) -> None:
    sync.run_requested(UUID(dataset_id))


@shared_task(name="carbon.renew_lease")
def renew_lease(lease_id: str) -> None:
    renewals.renew(UUID(lease_id))
