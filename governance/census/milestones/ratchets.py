"""What the applications' ratchets last reported."""

from datetime import timedelta

from django.utils import timezone

from governance.census.milestones.milestone import Figure
from governance.models import RatchetReport
from governance.ratchet.places import Ratchet

# After this a repository has been renamed, retired, or has lost its ratchet.
COUNTS_FOR = timedelta(days=30)
NO_REPORT = f"No ratchet counts were uploaded in the last {COUNTS_FOR.days} days."


def latest_reports() -> list[RatchetReport]:
    fresh = RatchetReport.objects.filter(at__gt=timezone.now() - COUNTS_FOR)
    return list(fresh.order_by("repository", "-at").distinct("repository"))


def places(ratchet: Ratchet) -> Figure | None:
    reports = latest_reports()
    return Figure(sum(report.counts[ratchet] for report in reports)) if reports else None
