"""Measures every milestone at each census and each ratchet report, and reads back the trends."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from django.db import transaction
from django.db.models.functions import TruncDay

from governance import locks
from governance.access import audit
from governance.access.privileges import require_operator
from governance.census.milestones.programmes import PROGRAMMES, Figure, Milestone, Programme
from governance.models import Measurement, Principal, RatchetReport
from storage.messages import _

# A trend has this many of the latest measurements, and the last of each of so many days.
LATEST, DAYS = 10, 90


@dataclass(frozen=True)
class Point:
    at: datetime
    figure: Figure | None


@dataclass(frozen=True)
class Progress:
    milestone: Milestone
    trend: list[Point]

    @property
    def figure(self) -> Figure | None:
        return self.trend[-1].figure if self.trend else None

    @property
    def state(self) -> Literal["done", "open", "unknown"]:
        if self.figure is None:
            return "unknown"
        return "open" if self.figure.remaining else "done"

    @property
    def unknown_because(self) -> str | None:
        if self.figure:
            return None
        return self.milestone.unknown_because if self.trend else _("No census has run yet.")


@transaction.atomic
def measure() -> Measurement:
    # So that the later of two measurements has seen the later facts.
    locks.transaction_lock(locks.Lock.MILESTONES)
    milestones = (milestone for programme in PROGRAMMES for milestone in programme.milestones)
    return Measurement.objects.create(figures={each.key: each.measure() for each in milestones})


@transaction.atomic
def report_ratchets(
    repository: str, *, holds: bool, files: int, counts: dict[str, int], actor: Principal
) -> RatchetReport:
    require_operator(actor, _("report ratchet counts"))
    report = RatchetReport.objects.create(
        repository=repository, holds=holds, files=files, counts=counts, reporter=actor
    )
    audit.record("reported-ratchets", report, actor=actor, holds=holds, counts=counts)
    measure()
    return report


def progress() -> dict[Programme, list[Progress]]:
    by_day = Measurement.objects.annotate(day=TruncDay("at")).order_by("-day", "-at")
    kept = {*by_day.distinct("day")[:DAYS], *Measurement.objects.order_by("-at")[:LATEST]}
    history = sorted(kept, key=lambda measurement: measurement.at)

    def of(milestone: Milestone) -> Progress:
        figures = ((each.at, each.figures.get(milestone.key)) for each in history)
        return Progress(milestone, [Point(at, Figure(*f) if f else None) for at, f in figures])

    return {programme: list(map(of, programme.milestones)) for programme in PROGRAMMES}
