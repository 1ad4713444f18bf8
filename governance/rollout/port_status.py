"""Reports each port's mode, canary and last day of reads, in a fixed number of queries."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Aggregate, Count, FloatField, Q
from django.db.models.functions import TruncHour
from django.utils import timezone

from governance.door import routing_facts
from governance.door.routing import Authority, mode_of
from governance.models import Canary, Observation, Port, ReadFlag
from governance.rollout.canaries import FRESH_FOR

Outcome = Observation.Outcome

FAULTS = (Outcome.MISMATCH, Outcome.DISCREPANCY, Outcome.ERROR)


class MedianMs(Aggregate):
    template = "1000 * percentile_cont(0.5) WITHIN GROUP (ORDER BY %(expressions)s)"
    output_field = FloatField()


@dataclass(frozen=True)
class Hour:
    start: datetime
    samples: int
    faults: int


@dataclass(frozen=True)
class PortStatus:
    """Counts and latencies are of the last day. A latency that was not measured is None."""

    port: Port
    mode: str
    trend: list[Hour]
    canary: Canary | None
    samples: int = 0
    mismatches: int = 0
    discrepancies: int = 0
    errors: int = 0
    postgres_ms: float | None = None
    iceberg_ms: float | None = None

    @property
    def authority(self) -> Authority:
        """`column` once the port is wholly under it."""
        return Authority.COLUMN if self.port.column_share == 100 else Authority.FLAGS


def port_statuses(ports: list[Port]) -> list[PortStatus]:
    now, names = timezone.now(), [port.name for port in ports]
    fresh = Observation.objects.filter(port__in=names, at__gte=now - FRESH_FOR)
    measures = fresh.values("port").annotate(
        samples=Count("id"),
        mismatches=Count("id", filter=Q(outcome=Outcome.MISMATCH)),
        discrepancies=Count("id", filter=Q(outcome=Outcome.DISCREPANCY)),
        errors=Count("id", filter=Q(outcome=Outcome.ERROR)),
        postgres_ms=MedianMs("postgres_seconds"),
        iceberg_ms=MedianMs("iceberg_seconds"),
    )
    measured: dict[str, Any] = {row.pop("port"): row for row in measures}
    hourly = fresh.values_list("port", TruncHour("at")).annotate(
        samples=Count("id"), faults=Count("id", filter=Q(outcome__in=FAULTS))
    )
    by_hour = {(port, hour): (samples, faults) for port, hour, samples, faults in hourly}
    this_hour = timezone.localtime(now).replace(minute=0, second=0, microsecond=0)
    hours = [this_hour - timedelta(hours=back) for back in range(23, -1, -1)]
    newest = Canary.objects.filter(port__in=names).order_by("port", "-started_at").distinct("port")
    canaries, flags = {canary.port: canary for canary in newest}, routing_facts.flags(ReadFlag)

    return [
        PortStatus(
            port=port,
            mode=mode_of(flags, None, port.name)[0],
            **measured.get(port.name, {}),
            trend=[Hour(hour, *by_hour.get((port.name, hour), (0, 0))) for hour in hours],
            canary=canaries.get(port.name),
        )
        for port in ports
    ]
