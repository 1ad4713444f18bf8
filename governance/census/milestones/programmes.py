"""The milestones of the births and unification programmes, one function each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.db.models import Exists, Func, OuterRef, Q, QuerySet, UUIDField
from django.utils import timezone

from governance.datasets.lineage import SourceDataset, tier_for
from governance.models import AccessEvent, Observation, Query, RatchetReport, ReportedKey
from governance.models.datasets import NATIVE, Dataset, DatasetQuerySet, Provenance
from governance.models.routing import Installation, Phase, Port
from governance.ratchet.places import Ratchet
from governance.vending.events import GRANTED
from storage.messages import _

LATELY = settings.KEEP_OBSERVATIONS
DAYS = LATELY.days
# After this a repository has been renamed, retired, or has lost its ratchet.
COUNTS_FOR = timedelta(days=30)
NO_REPORT = _("No ratchet counts were uploaded in the last {days} days.")
NO_REPORT = NO_REPORT.format(days=COUNTS_FOR.days)


class Figure(NamedTuple):
    """So many of a total, which aims at all of them; or with no total, a count that aims at 0."""

    value: int
    total: int | None = None

    @property
    def remaining(self) -> int:
        return self.value if self.total is None else self.total - self.value

    @property
    def level(self) -> float:
        """What a trend plots: the count, or the share in per cent."""
        return self.value if self.total is None else 100 * self.value / self.total


def share(value: int, total: int) -> Figure | None:
    """So many of a total. With a total of 0 the share is unknown, and not complete."""
    return Figure(value, total) if total else None


Measure = Callable[[], Figure | None]


@dataclass(frozen=True)
class Milestone:
    key: str
    title: str
    meaning: str
    unknown_because: str
    measure: Measure


@dataclass(frozen=True, eq=False)
class Programme:
    key: str
    title: str
    aim: str
    milestones: list[Milestone] = field(default_factory=list)

    def milestone(
        self, title: str, *, meaning: str, unknown: str = ""
    ) -> Callable[[Measure], Milestone]:
        """Registers a function that gives a figure or None. Its name is the milestone's key."""

        def register(measure: Measure) -> Milestone:
            key = measure.__name__.replace("_", "-")
            self.milestones.append(Milestone(key, title, meaning, unknown, measure))
            return self.milestones[-1]

        return register


BIRTHS = Programme(
    "births",
    _("Births"),
    _("Every object comes through the gate, with its tier and its provenance."),
)
UNIFICATION = Programme(
    "unification", _("Unification"), _("Every reader goes through the door, whatever its engine.")
)
PROGRAMMES = (BIRTHS, UNIFICATION)


def latest_reports() -> list[RatchetReport]:
    fresh = RatchetReport.objects.filter(at__gt=timezone.now() - COUNTS_FOR)
    return list(fresh.order_by("repository", "-at").distinct("repository"))


def _places(ratchet: Ratchet) -> Figure | None:
    reports = latest_reports()
    return Figure(sum(report.counts[ratchet] for report in reports)) if reports else None


def ungoverned() -> DatasetQuerySet:
    return Dataset.objects.live().filter(birth__isnull=True, inherited__isnull=True)


@BIRTHS.milestone(
    _("Ratchet in place"),
    meaning=_("Repositories whose ratchets held when they last reported."),
    unknown=NO_REPORT,
)
def ratchet_in_place() -> Figure | None:
    reports = latest_reports()
    return share(sum(report.holds for report in reports), len(reports))


@BIRTHS.milestone(
    _("Births outside the gate, in code"),
    meaning=_("Places in the applications that create a dataset by themselves."),
    unknown=NO_REPORT,
)
def births_in_code() -> Figure | None:
    return _places(Ratchet.BIRTHS)


@BIRTHS.milestone(
    _("Births outside the gate, in the database"),
    meaning=_("Live datasets that appeared after Carbon took over, and not through the gate."),
)
def births_in_database() -> Figure:
    return Figure(ungoverned().count())


@BIRTHS.milestone(
    _("Derived objects that kept their tier"),
    meaning=_("Of those whose recorded sources have a tier, the ones that have a tier too."),
    unknown=_("No object records a source that has a tier."),
)
def tier_kept() -> Figure | None:
    tiers = Dataset.objects.values_list("id", "name", "tier")
    known = {each[0]: SourceDataset(*each) for each in tiers}
    derived = [
        tier
        for tier, provenance, __ in _recorded()
        if tier_for("", None, (known[each] for each in provenance.sources if each in known))
    ]
    return share(sum(map(bool, derived)), len(derived))


@BIRTHS.milestone(
    _("Provenance in the dataset"),
    meaning=_(
        "Of objects with provenance, those that hold it themselves, not only in a satellite."
    ),
    unknown=_("No object has provenance."),
)
def provenance_in_dataset() -> Figure | None:
    own = [is_own for _, _, is_own in _recorded()]
    return share(sum(own), len(own))


@BIRTHS.milestone(
    _("Objects with provenance"),
    meaning=_("It is never filled in backwards, so this rises as old objects give way to new."),
    unknown=_("There is no object."),
)
def with_provenance() -> Figure | None:
    return share(sum(1 for _ in _recorded()), Dataset.objects.live().count())


def _recorded() -> Iterator[tuple[str | None, Provenance, bool]]:
    """Of each object that has provenance: its tier, that, and whether it is the dataset's own."""
    having = Q(metadata__has_key="provenance") | Q(file__metadata__has_key="provenance")
    columns = ("tier", "metadata__provenance", "file__metadata__provenance")
    for tier, *written in Dataset.objects.live().filter(having).values_list(*columns).iterator():
        own, satellites = (Provenance.read({"provenance": each}) for each in written)
        if provenance := own or satellites:
            yield tier, provenance, own is not None


@UNIFICATION.milestone(
    _("One door"),
    meaning=_("Places in the applications that touch a dataset's rows by themselves."),
    unknown=NO_REPORT,
)
def one_door() -> Figure | None:
    return _places(Ratchet.ROWS)


@UNIFICATION.milestone(
    _("Tables reachable by Iceberg REST"),
    meaning=_("Natives, and mirrors that have caught up, that have a coordinate and a table."),
    unknown=_("There is no table."),
)
def reachable_by_rest() -> Figure | None:
    tables = Dataset.objects.tables()
    current = NATIVE | Q(caught_up=True)
    named = tables.filter(schema__isnull=False, binding__table_uuid__isnull=False)
    reachable = named.with_oracle().filter(current | Q(latest_transaction_id=None))
    return share(reachable.count(), tables.count())


@UNIFICATION.milestone(
    _("Ports through the door"),
    meaning=_("Ports whose own traffic the door saw in the last {days} days.").format(days=DAYS),
    unknown=_("There is no port, or the door does not record reads yet: it starts at P2."),
)
def ports_through_door() -> Figure | None:
    if not Installation.current_phase().reached(Phase.P2):
        return None
    seen = Observation.objects.filter(
        port=OuterRef("name"), source=Observation.Source.TRAFFIC, at__gt=timezone.now() - LATELY
    )
    return share(Port.objects.filter(Exists(seen)).count(), Port.objects.count())


@UNIFICATION.milestone(
    _("SQL through the gateway"),
    meaning=_("Tables that a query read through the gateway in the last {days} days.").format(
        days=DAYS
    ),
    unknown=_("The gateway has answered no query in the last {days} days.").format(days=DAYS),
)
def sql_through_gateway() -> Figure | None:
    if not _answered().exists():
        return None
    read = _answered().annotate(table=Func("datasets", function="unnest", output_field=UUIDField()))
    tables = Dataset.objects.tables()
    return share(tables.filter(id__in=read.values("table")).count(), tables.count())


@UNIFICATION.milestone(
    _("Engines behind the door"),
    meaning=_(
        "Of the gateway's engines and all who were vended access in the last {days} days, and "
        "all who report a working bucket-wide key, those with no such key."
    ).format(days=DAYS),
    unknown=_("Nobody has been vended access lately, and no service reports a working key."),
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
