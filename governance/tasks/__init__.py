"""Celery tasks. Each takes only ids, and is safe to deliver twice."""

from collections.abc import Callable
from uuid import UUID

from celery import shared_task
from django.utils import timezone

from governance.census import findings, runs
from governance.datasets.commits import sweep_commits
from governance.datasets.drops import sweep_drops
from governance.datasets.views import sweep_view_files
from governance.decisions import approval
from governance.door.mirror import sync
from governance.gate.new_tables import sweep_new_tables
from governance.gate.staging import sweep_staged
from governance.maintenance import retention_runs as retention
from governance.maintenance.quarantine import sweep_quarantine
from governance.maintenance.relocation import sweep_relocations
from governance.models import IdempotentRequest, Restore
from governance.notices import delivery, events
from governance.refusals import Observing
from governance.rollout import canaries, judging, replays
from governance.sql.history import sweep_queries
from governance.tasks import housekeeping
from governance.vending import leases


@shared_task(name="carbon.tick")
def tick() -> None:
    """Beat's one task: starts whatever the database says is due or was left half done."""
    now = timezone.now()
    chores: list[Callable[[], object]] = [
        lambda: leases.sweep_leases(now),
        runs.schedule_census,
        approval.send_due,
        sync.send_due,
        replays.send_unfinished,
        judging.send_unjudged,
        canaries.step_canaries,
        lambda: findings.expire_acceptances(now),
        lambda: events.census_overdue(now),
        delivery.send_due,
        IdempotentRequest.objects.filter(created_at__lt=now - IdempotentRequest.KEPT_FOR).delete,
        lambda: sweep_queries(now),
        sweep_commits,
        sweep_staged,
        sweep_view_files,
        sweep_quarantine,
        retention.schedule_retention,
        lambda: housekeeping.delete_expired_records(now),
    ]
    # These delete files, and a restored database may be wrong about which are still needed.
    if not Restore.objects.unsettled().exists():
        chores += [sweep_new_tables, sweep_relocations, sweep_drops]
    failures = []
    for chore in chores:
        try:
            chore()
        except Observing:  # An observer has nothing to sweep.
            continue
        except Exception as error:  # One that keeps failing must not starve those after it.
            failures.append(error)
    if failures:
        raise ExceptionGroup("Some of the tick's chores failed.", failures)


@shared_task(name="carbon.run_censuses")
def run_censuses() -> None:
    runs.run_step()


@shared_task(name="carbon.carry_out_decision")
def carry_out_decision(decision_id: str) -> None:
    approval.carry_out(UUID(decision_id))


@shared_task(name="carbon.deliver_notices")
def deliver_notices() -> None:
    delivery.deliver_due()


@shared_task(name="carbon.run_retention")
def run_retention() -> None:
    retention.run_if_due()


@shared_task(name="carbon.sync_mirror")
def sync_mirror(dataset_id: str) -> None:
    sync.run_requested(UUID(dataset_id))


@shared_task(name="carbon.renew_lease")
def renew_lease(lease_id: str) -> None:
    leases.renew(UUID(lease_id))


@shared_task(name="carbon.judge_observations")
def judge_observations() -> None:
    judging.judge_observations()


@shared_task(name="carbon.run_replay")
def run_replay(replay_id: str) -> None:
    replays.run_replay(UUID(replay_id))
