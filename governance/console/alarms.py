"""What has stopped by itself. Carbon sends no message: the overview is how owners are told."""

from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from governance.console.next_steps import is_held
from governance.models import Canary, Dataset, Observation, Port, SyncLog, SyncRequest


def failed_canaries() -> list[tuple[Port, Canary]]:
    """Until the port's next canary. A rollback, for as long as its evidence is kept."""
    ports = Port.objects.in_bulk(field_name="name")
    latest = Canary.objects.filter(port__in=ports).order_by("port", "-started_at").distinct("port")
    since = timezone.now() - Observation.KEPT_FOR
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
        .with_oracle()
        .annotate(
            sync_status=Subquery(newest.values("status")),
            sync_error=Subquery(newest.values("error")),
        )
    )
    stopped = Q(id__in=failed, sync_status=SyncLog.Status.FAILED, caught_up=False)
    return [
        each
        for each in tables.filter(stopped | Q(id__in=retrying)).order_by("name")
        if not each.native
    ]
