"""Every Celery task. Each takes only ids, and is safe to deliver twice.

Work is a row in the database, and `jobs.enqueue` sends the task that does it. The periodic tasks
find the rows that are due, or whose message or worker was lost.
"""

from uuid import UUID

from celery import shared_task
from django.utils import timezone

from governance.census import findings, runs
from governance.datasets import commits, drops, search, views
from governance.decisions import approval, guard_runs, staleness
from governance.door.mirror import turns
from governance.estate import key_indexes
from governance.gate import new_tables, staging
from governance.jobs import Priority, Queue
from governance.maintenance import compaction_cleanup, compactions, quarantine, relocation
from governance.maintenance import retention_runs as retention
from governance.models import Clock, Heartbeat, IdempotentRequest, Restore
from governance.notices import delivery, events
from governance.planning import runs as plans
from governance.rollout import canaries, judging, replays
from governance.sql import history
from governance.tasks import housekeeping
from governance.tasks.schedule import periodic
from governance.vending import leases, policy_files

# Sent when there is work


@shared_task(name="carbon.run_censuses")
def run_censuses() -> None:
    runs.run_step()


@shared_task(name="carbon.carry_out_decision")
def carry_out_decision(decision_id: str) -> None:
    approval.carry_out(UUID(decision_id), in_turns=True)


@shared_task(name="carbon.run_guards")
def run_guards(run_id: str) -> None:
    guard_runs.carry_out(UUID(run_id))


@shared_task(name="carbon.review_decisions")
def review_decisions() -> None:
    staleness.review_due()


@shared_task(name="carbon.advance_plan")
def advance_plan(run_id: str) -> None:
    plans.advance(UUID(run_id))


@shared_task(name="carbon.deliver_notices")
def deliver_notices() -> None:
    delivery.deliver_due()


@shared_task(name="carbon.index_keys")
def index_keys(dataset_id: str) -> None:
    key_indexes.index_keys(UUID(dataset_id))


@shared_task(name="carbon.run_retention")
def run_retention() -> None:
    retention.run_if_due()


@shared_task(name="carbon.sync_mirrors")
def sync_mirrors(workspace_id: str) -> None:
    turns.take_turn(UUID(workspace_id))


@shared_task(name="carbon.compact_tables")
def compact_tables() -> None:
    compactions.take_turn()


@shared_task(name="carbon.renew_lease")
def renew_lease(lease_id: str) -> None:
    """On the control queue: see `jobs.ROUTES`."""
    leases.renew(UUID(lease_id))


@shared_task(name="carbon.judge_observations")
def judge_observations() -> None:
    judging.judge_observations()


@shared_task(name="carbon.run_replay")
def run_replay(replay_id: str) -> None:
    replays.run_replay(UUID(replay_id))


# Periodic: sending what is due


@periodic(seconds=3)
def sweep_leases() -> None:
    leases.sweep_leases(timezone.now())


@periodic(seconds=3)
def schedule_census() -> None:
    runs.schedule_census()


@periodic(seconds=3)
def send_due_decisions() -> None:
    approval.send_due()
    guard_runs.send_due()
    staleness.send_due()


@periodic(seconds=3)
def send_running_plans() -> None:
    plans.send_running()


@periodic(seconds=5)
def send_due_syncs() -> None:
    turns.send_due()


@periodic(seconds=10)
def send_unfinished_replays() -> None:
    replays.send_unfinished()


@periodic(seconds=5)
def send_unjudged_observations() -> None:
    judging.send_unjudged()


@periodic(seconds=5, priority=Priority.CANARIES)
def step_canaries() -> None:
    canaries.step_canaries()


@periodic(seconds=30)
def expire_acceptances() -> None:
    findings.expire_acceptances(timezone.now())


@periodic(seconds=60)
def report_overdue_census() -> None:
    events.census_overdue(timezone.now())


@periodic(seconds=5)
def send_due_notices() -> None:
    delivery.send_due()


@periodic(seconds=30)
def schedule_retention() -> None:
    retention.schedule_retention()


@periodic(seconds=5)
def schedule_compactions() -> None:
    compactions.schedule_compactions()


# Periodic: sweeps, which finish or remove what has expired or was left half done


@periodic(seconds=60)
def sweep_idempotent_requests() -> None:
    oldest = timezone.now() - IdempotentRequest.KEPT_FOR
    IdempotentRequest.objects.filter(created_at__lt=oldest).delete()


@periodic(seconds=30)
def sweep_queries() -> None:
    history.sweep_queries(timezone.now())


@periodic(seconds=60)
def sweep_staged_tables() -> None:
    staging.sweep_staged()


@periodic(seconds=10, priority=Priority.SWEEPS)
def sweep_commits() -> None:
    commits.sweep_commits()


@periodic(seconds=10, priority=Priority.SWEEPS)
def sweep_view_files() -> None:
    views.sweep_view_files()


@periodic(seconds=5, priority=Priority.SWEEPS)
def sweep_quarantine() -> None:
    quarantine.sweep_quarantine()


@periodic(seconds=10, priority=Priority.SWEEPS)
def sweep_new_tables() -> None:
    if _may_delete_files():
        new_tables.sweep_new_tables()


@periodic(seconds=3, priority=Priority.SWEEPS)
def tick() -> None:
    """Records that the control queue is keeping up, even with its lowest priority."""
    Heartbeat.objects.update_or_create(of=Heartbeat.Of.TICK, defaults={"at": Clock()})


# Periodic, and on the work queue, because they may copy or delete a great deal


@periodic(seconds=10, queue=Queue.WORK)
def sweep_relocations() -> None:
    if _may_delete_files():
        relocation.sweep_relocations()


@periodic(seconds=10, queue=Queue.WORK)
def sweep_drops() -> None:
    if _may_delete_files():
        drops.sweep_drops()


@periodic(seconds=10, queue=Queue.WORK)
def sweep_compactions() -> None:
    if _may_delete_files():
        compaction_cleanup.sweep_compactions()


@periodic(seconds=30, queue=Queue.WORK)
def sweep_policy_files() -> None:
    policy_files.sweep()


@periodic(seconds=600, queue=Queue.WORK)
def sweep_stray_policy_files() -> None:
    policy_files.sweep_strays()


@periodic(seconds=60, queue=Queue.WORK)
def delete_expired_records() -> None:
    housekeeping.delete_expired_records(timezone.now())


@periodic(seconds=60, queue=Queue.WORK)
def refresh_search_index() -> None:
    search.refresh_all()


def _may_delete_files() -> bool:
    """A restored database may be wrong about which files are still needed."""
    return not Restore.objects.unsettled().exists()
