"""`/metrics`, for Prometheus. What was not measured is absent, never zero.

Requests are counted by the web processes of one host. All else is read from the database at each
scrape, so it is the same from every host however many workers there are.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import DatabaseError
from django.db.models import Count, Min
from django.db.models.functions import Least
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from carbon import health, middleware
from governance.access import tokens
from governance.access.privileges import require_role
from governance.api import problems
from governance.census.checks import CHECKS
from governance.models import Census, Decision, Delivery, Finding, Heartbeat, Restore, SyncRequest
from governance.refusals import Refusal, Unauthenticated

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        _admit(request)
    except (Refusal, DatabaseError) as error:
        return problems.render(error)
    text = generate_latest(_requests()) + generate_latest(_Installation())
    return HttpResponse(text, MEDIA_TYPE)


def _admit(request: HttpRequest) -> None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret:
        raise Unauthenticated("Send the header `Authorization: Bearer TOKEN`.")
    # The token in the settings needs no database, and so still works when that is what failed.
    if not constant_time_compare(secret, settings.METRICS_TOKEN):
        require_role(tokens.authenticate(secret), "read the metrics")


def _requests() -> Collector:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return middleware.THIS_PROCESS
    every_process = CollectorRegistry()
    MultiProcessCollector(every_process)
    return every_process


class _Installation(Collector):
    def collect(self) -> list[Metric]:
        measured = []
        if health.database_state() == "ok":
            with suppress(DatabaseError):
                measured = [*_census(), *_work(), *_outbox()]
        up = _gauge("database_up", "Whether this scrape could read the database.", bool(measured))
        return [family for family in [up, *measured] if family.samples]


def _census() -> Iterator[Metric]:
    census = Census.objects.measured().only("state", "finished_at", "counts").first()
    if census is None:
        return
    yield _gauge("census_age_seconds", "Since a census gave findings.", _age(census.finished_at))
    complete = census.state == Census.State.COMPLETE
    yield _gauge("census_complete", "Whether that census could read everything.", complete)
    found = Finding.objects.filter(state=Finding.State.OPEN).values_list("kind")
    counts = dict(found.annotate(Count("id")))
    known = {
        (kind, check.severity): counts.get(kind, 0)
        for kind, check in CHECKS.items()
        if census.counts.get(kind) is not None
    }
    yield _gauges("findings_open", "Of each kind that it could count.", ["kind", "severity"], known)


def _work() -> Iterator[Metric]:
    ages = {(of,): age.total_seconds() for of, age in Heartbeat.ages().items()}
    yield _gauges("heartbeat_age_seconds", "Since the last sign of life.", ["of"], ages)
    pending = Decision.objects.filter(state=Decision.State.PENDING).count()
    yield _gauge("decisions_pending", "Decisions that wait for an owner.", pending)
    syncs = SyncRequest.objects.aggregate(
        n=Count("pk"), since=Min(Least("requested_at", "not_before"))
    )
    yield _gauge("syncs_pending", "Mirrors that wait for Carbon to sync them.", syncs["n"])
    yield _gauge("sync_wait_seconds", "The longest wait among them.", _age(syncs["since"]))
    unsettled = Restore.objects.unsettled().exists()
    yield _gauge("restore_unsettled", "Whether a restore holds back deletions.", unsettled)


def _outbox() -> Iterator[Metric]:
    states = Delivery.State.PENDING, Delivery.State.FAILED
    unsent = Delivery.objects.filter(state__in=states)
    counts = {(name, str(state)): 0 for name in settings.NOTIFY for state in states}
    for name, state, n in unsent.values_list("destination", "state").annotate(Count("id")):
        counts[name, state] = n
    labels = ["destination", "state"]
    yield _gauges("notices_unsent", "Deliveries that wait or failed.", labels, counts)
    oldest = unsent.filter(state=Delivery.State.PENDING).aggregate(at=Min("notice__at"))["at"]
    yield _gauge("notice_wait_seconds", "The age of the oldest notice that waits.", _age(oldest))


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return _gauges(name, meaning, [], {} if value is None else {(): value})


def _gauges(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"carbon_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric([str(label) for label in key], float(value))
    return family


def _age(moment: datetime | None) -> float | None:
    return max((timezone.now() - moment).total_seconds(), 0) if moment else None
