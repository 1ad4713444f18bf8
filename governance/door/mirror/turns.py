"""Chooses which of a tenant's mirrors is synced next, and when.

A tenant has one message in the queue, which syncs its mirror that has waited longest, once. So
steady writers hold neither the worker nor a mirror's lock.
"""

from datetime import timedelta
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from governance import jobs
from governance.door.mirror.sync import run_requested
from governance.models import Clock, Dataset, Mirror, SyncRequest

# Many mirrors under steady writes would keep the machine busy with copies that are stale at once.
MAX_UNPACED = 3
PAUSE_SECONDS = 1
SYNCED_WITHIN = timedelta(minutes=1)
WRITTEN_WITHIN = timedelta(seconds=2)


def send_due() -> None:
    dropped = ~Exists(Dataset.objects.filter(id=OuterRef("dataset")))
    SyncRequest.objects.filter(dropped).delete()
    for workspace_id in set(_due().values_list("dataset__project__workspace", flat=True)):
        jobs.enqueue("sync_mirrors", workspace_id)


def take_turn(workspace_id: UUID) -> None:
    """Syncs one of the tenant's mirrors, and queues again if any still waits."""
    waiting = _due().filter(dataset__project__workspace=workspace_id)
    with jobs.turn("sync", workspace_id) as turn:
        if not turn:
            return
        paused = _steadily_written(waiting)
        if paused and jobs.is_first_in(PAUSE_SECONDS, "sync", workspace_id):
            paused = []
        ready = waiting.exclude(dataset__in=paused).order_by("not_before")
        synced = any(map(run_requested, ready.values_list("dataset", flat=True)))
    if synced and waiting.exists():
        jobs.enqueue_once("sync_mirrors", workspace_id)
    elif paused:
        jobs.enqueue_once("sync_mirrors", workspace_id, countdown=PAUSE_SECONDS)


def _steadily_written(waiting: QuerySet[SyncRequest]) -> list[UUID]:
    """Lists the mirrors that wait again soon after a sync, if they are many and writes go on."""
    recent = Mirror.objects.filter(synced_at__gt=timezone.now() - SYNCED_WITHIN)
    again = waiting.filter(Exists(recent.filter(dataset=OuterRef("dataset"))))
    datasets = list(again.values_list("dataset", flat=True))
    goes_on = again.filter(requested_at__gt=Clock() - WRITTEN_WITHIN)
    if len(datasets) > MAX_UNPACED and goes_on.exists():
        return datasets
    return []


def _due() -> QuerySet[SyncRequest]:
    return SyncRequest.objects.filter(Q(failures=0) | Q(not_before__lte=timezone.now()))
