"""What has stopped by itself, for the top of the overview."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from governance.admin.next_steps import is_held
from governance.models import (
    Canary,
    Dataset,
    Delivery,
    Heartbeat,
    Port,
    Restore,
    SyncLog,
    SyncRequest,
)


def alarms() -> dict[str, Any]:
    return {
        "silent": silent_processes(),
        "restore": Restore.objects.unsettled().first(),
        "failed_canaries": failed_canaries(),
        "failed_mirrors": failed_mirrors(),
        "failing_destinations": failing_destinations(),
    }


def silent_processes() -> list[tuple[str, datetime | None]]:
    """Each with when it was last heard, if ever."""
    now = timezone.now()
    return [(of, now - age if age else None) for of, age in Heartbeat.silent().items()]


def failing_destinations() -> list[Delivery]:
    """The latest attempt of each, where it failed and was not the notice's first."""
    tried = Delivery.objects.filter(destination__in=settings.NOTIFY, attempted_at__isnull=False)
    latest = tried.order_by("destination", "-attempted_at").distinct("destination")
    return [each for each in latest if each.error and each.attempts > 1]


def failed_canaries() -> list[tuple[Port, Canary]]:
    """Until the port's next canary. A rollback, for as long as its evidence is kept."""
    ports = Port.objects.in_bulk(field_name="name")
    latest = Canary.objects.filter(port__in=ports).order_by("port", "-started_at").distinct("port")
    since = timezone.now() - settings.KEEP_OBSERVATIONS
    return [
        (ports[canary.port], canary)
        for canary in latest
        if is_held(canary, ports[canary.port])
        or (canary.state == Canary.State.ROLLED_BACK and canary.stepped_at > since)
    ]


def failed_mirrors() -> list[Dataset]:
    """Those whose newest sync failed, with its `sync_error`, and those that wait out an outage."""
    newest = SyncLog.objects.filter(dataset=OuterRef("pk")).order_by("-started_at")[:1]
    failed = SyncLog.objects.filter(status=SyncLog.Status.FAILED).values("dataset")
    retrying = SyncRequest.objects.filter(failures__gt=0).values("dataset")
    tables = (
        Dataset.objects.tables()
        .filter(id__in=failed.union(retrying))
        .with_oracle()
        .annotate(
            sync_status=Subquery(newest.values("status")),
            sync_error=Subquery(newest.values("error")),
        )
    )
    stopped = Q(sync_status=SyncLog.Status.FAILED, caught_up=False)
    return [
        each
        for each in tables.filter(stopped | Q(id__in=retrying)).order_by("name")
        if not each.native
    ]
