"""Compares two censuses: which findings opened and closed, and how storage grew."""

from dataclasses import dataclass
from uuid import UUID

from governance.models import Census, Finding, FindingChange, Usage
from governance.refusals import Invalid
from storage.messages import _

COMPARED = (
    "total_objects",
    "total_bytes",
    "current_bytes",
    "data_bytes",
    "metadata_bytes",
    "orphan_bytes",
)


@dataclass(frozen=True)
class CountChange:
    """The count of one kind of finding in each census. None is unknown."""

    kind: str
    before: int | None
    after: int | None


@dataclass(frozen=True)
class UsageChange:
    """The storage of one subject in each census. None means that it was not there."""

    before: Usage | None
    after: Usage | None

    @property
    def subject(self) -> Usage:
        subject = self.after or self.before
        assert subject
        return subject

    @property
    def growth(self) -> dict[str, int]:
        return {
            name: getattr(self.after, name, 0) - getattr(self.before, name, 0) for name in COMPARED
        }


@dataclass(frozen=True)
class Difference:
    older: Census
    newer: Census
    opened: list[Finding]
    closed: list[Finding]
    counts: list[CountChange]
    # Largest first. None if either could not list the bucket, or its figures are thinned out.
    storage: list[UsageChange] | None


def diff(older: Census, newer: Census) -> Difference:
    """Compares them. A finding that came and went between the two is no difference."""
    measured = Census.objects.measured()
    if measured.filter(id__in=[older.id, newer.id]).count() != len({older.id, newer.id}):
        raise Invalid(_("Only complete and partial censuses can be compared."))
    assert older.finished_at
    assert newer.finished_at
    if older.finished_at > newer.finished_at:
        raise Invalid(_("The older census ended after the newer. Name them the other way round."))

    between = measured.filter(finished_at__gt=older.finished_at, finished_at__lte=newer.finished_at)
    changes = FindingChange.objects.filter(census__in=between).order_by("id")
    net: dict[UUID, bool] = {}
    for finding_id, opened in changes.values_list("finding", "opened"):
        # An opening follows another when a finding outgrows its acceptance.
        if net.pop(finding_id, opened) == opened:
            net[finding_id] = opened
    findings = Finding.objects.filter(id__in=net).select_related("workspace", "accepted_by")
    changed = list(findings.worst_first())
    return Difference(
        older,
        newer,
        opened=[finding for finding in changed if net[finding.id]],
        closed=[finding for finding in changed if not net[finding.id]],
        counts=[
            CountChange(kind, older.counts.get(kind), count)
            for kind, count in newer.counts.items()
            if older.counts.get(kind) != count
        ],
        storage=_storage(older, newer),
    )


def _listing_behind(census: Census) -> Census:
    """The census whose storage figures it gives: itself, or for a recheck the last listing."""
    earlier = Census.objects.listings().filter(finished_at__lte=census.finished_at)
    return census if census.lists_bucket else earlier.first() or census


def _storage(older: Census, newer: Census) -> list[UsageChange] | None:
    before, after = (
        {(usage.level, usage.key): usage for usage in census.usage.select_related("workspace")}
        for census in map(_listing_behind, (older, newer))
    )
    bucket = Usage.Level.BUCKET.value, ""
    if bucket not in before or bucket not in after:
        return None
    has_tables = all(
        not side[bucket].tables or any(level == Usage.Level.TABLE for level, _ in side)
        for side in (before, after)
    )
    changes = (
        UsageChange(before.get(key), after.get(key))
        for key in sorted(before.keys() | after.keys())
        if has_tables or key[0] != Usage.Level.TABLE
    )
    moved = [change for change in changes if any(change.growth.values())]
    return sorted(moved, key=lambda change: -abs(change.growth["total_bytes"]))
