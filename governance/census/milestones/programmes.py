"""The unification programme: every reader goes through the door, whatever its engine."""

from django.conf import settings
from django.db.models import Exists, Func, OuterRef, Q, QuerySet, UUIDField
from django.utils import timezone

from governance.census.milestones import ratchets
from governance.census.milestones.milestone import Figure, Programme, milestone, share
from governance.models import (
    AccessEvent,
    Dataset,
    Installation,
    Observation,
    Phase,
    Port,
    Query,
    ReportedKey,
)
from governance.models.datasets import NATIVE
from governance.ratchet.places import Ratchet
from governance.vending.events import GRANTED

LATELY = settings.KEEP_OBSERVATIONS


@milestone(
    "one-door",
    "One door",
    meaning="Places in the applications that touch a dataset's rows by themselves.",
    unknown=ratchets.NO_REPORT,
)
def one_door() -> Figure | None:
    return ratchets.places(Ratchet.ROWS)


@milestone(
    "reachable-by-rest",
    "Tables reachable by Iceberg REST",
    meaning="Natives, and mirrors that have caught up, that have a coordinate and a table.",
    unknown="There is no table.",
)
def reachable_by_rest() -> Figure | None:
    tables = Dataset.objects.tables()
    current = NATIVE | Q(caught_up=True)
    named = tables.filter(schema__isnull=False, binding__table_uuid__isnull=False)
    reachable = named.with_oracle().filter(current | Q(latest_transaction_id=None))
    return share(reachable.count(), tables.count())


@milestone(
    "ports-through-door",
    "Ports through the door",
    meaning=f"Ports whose own traffic the door saw in the last {LATELY.days} days.",
    unknown="There is no port, or the door does not record reads yet: it starts at P2.",
)
def ports_through_door() -> Figure | None:
    if not Installation.current_phase().reached(Phase.P2):
        return None
    seen = Observation.objects.filter(
        port=OuterRef("name"), source=Observation.Source.TRAFFIC, at__gt=timezone.now() - LATELY
    )
    return share(Port.objects.filter(Exists(seen)).count(), Port.objects.count())


@milestone(
    "sql-through-gateway",
    "SQL through the gateway",
    meaning=f"Tables that a query read through the gateway in the last {LATELY.days} days.",
    unknown=f"The gateway has answered no query in the last {LATELY.days} days.",
)
def sql_through_gateway() -> Figure | None:
    if not _answered().exists():
        return None
    read = _answered().annotate(table=Func("datasets", function="unnest", output_field=UUIDField()))
    tables = Dataset.objects.tables()
    return share(tables.filter(id__in=read.values("table")).count(), tables.count())


@milestone(
    "engines-behind-door",
    "Engines behind the door",
    meaning=(
        f"Of the gateway's engines and all who were vended access in the last {LATELY.days} days, "
        "and all who report a working bucket-wide key, those with no such key."
    ),
    unknown="Nobody has been vended access lately, and no service reports a working key.",
)
def engines_behind_door() -> Figure | None:
    events = AccessEvent.objects.filter(outcome=GRANTED, at__gt=timezone.now() - LATELY)
    vended = set(events.values_list("principal", flat=True).distinct())
    vended |= set(_answered().values_list("engine", flat=True).distinct())
    keys = ReportedKey.objects.filter(works=True, scope=ReportedKey.Scope.BUCKET)
    keyed = set(keys.values_list("service", flat=True))
    return share(len(vended - keyed), len(vended | keyed))


def _answered() -> QuerySet[Query]:
    return Query.objects.filter(state=Query.State.SUCCEEDED, started_at__gt=timezone.now() - LATELY)


UNIFICATION = Programme(
    "unification",
    "Unification",
    "Every reader goes through the door, whatever its engine.",
    (one_door, reachable_by_rest, ports_through_door, sql_through_gateway, engines_behind_door),
)
