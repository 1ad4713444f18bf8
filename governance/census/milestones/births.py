"""The births programme: every object comes through the gate, with its tier and its provenance."""

from collections.abc import Iterator

from django.db.models import Q

from governance.census.milestones import ratchets
from governance.census.milestones.milestone import Figure, Programme, milestone, share
from governance.gate.provenance import Source, tier_for
from governance.models import Dataset, DatasetQuerySet, Provenance
from governance.ratchet.places import Ratchet


def ungoverned() -> DatasetQuerySet:
    return Dataset.objects.live().filter(birth__isnull=True, inherited__isnull=True)


@milestone(
    "ratchet-in-place",
    "Ratchet in place",
    meaning="Repositories whose ratchets held when they last reported.",
    unknown=ratchets.NO_REPORT,
)
def ratchet_in_place() -> Figure | None:
    reports = ratchets.latest_reports()
    return share(sum(report.holds for report in reports), len(reports))


@milestone(
    "births-in-code",
    "Births outside the gate, in code",
    meaning="Places in the applications that create a dataset by themselves.",
    unknown=ratchets.NO_REPORT,
)
def births_in_code() -> Figure | None:
    return ratchets.places(Ratchet.BIRTHS)


@milestone(
    "births-in-database",
    "Births outside the gate, in the database",
    meaning="Live datasets that appeared after Carbon took over, and not through the gate.",
)
def births_in_database() -> Figure:
    return Figure(ungoverned().count())


@milestone(
    "tier-kept",
    "Derived objects that kept their tier",
    meaning="Of those whose recorded sources have a tier, the ones that have a tier too.",
    unknown="No object records a source that has a tier.",
)
def tier_kept() -> Figure | None:
    known = {each[0]: Source(*each) for each in Dataset.objects.values_list("id", "name", "tier")}
    heirs = [
        tier
        for tier, provenance, _ in _recorded()
        if tier_for("", None, (known[each] for each in provenance.sources if each in known))
    ]
    return share(sum(map(bool, heirs)), len(heirs))


@milestone(
    "provenance-in-dataset",
    "Provenance in the dataset",
    meaning="Of objects with provenance, those that hold it themselves, not only in a satellite.",
    unknown="No object has provenance.",
)
def provenance_in_dataset() -> Figure | None:
    own = [is_own for _, _, is_own in _recorded()]
    return share(sum(own), len(own))


@milestone(
    "with-provenance",
    "Objects with provenance",
    meaning="It is never filled in backwards, so this rises as old objects give way to new.",
    unknown="There is no object.",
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


BIRTHS = Programme(
    "births",
    "Births",
    "Every object comes through the gate, with its tier and its provenance.",
    (
        ratchet_in_place,
        births_in_code,
        births_in_database,
        tier_kept,
        provenance_in_dataset,
        with_provenance,
    ),
)
