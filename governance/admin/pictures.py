"""The charts of the migration, of findings over time, and of a canary's steps."""

from datetime import timedelta

from django.db.models import Count, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from governance.admin.charts import Axis, Bar, bars, evenly, lines
from governance.census.checks import CHECKS
from governance.models import Canary, Census, Dataset, Installation, Phase, Port, Substrate
from governance.notices.events import SERIOUS
from governance.rollout.verdict import Samples
from governance.templatetags.console import figure

HISTORY = timedelta(days=30)


def migration_progress() -> str:
    phase = Installation.current_phase()
    shares = Port.objects.values_list("column_share", flat=True)
    natives = Dataset.objects.tables().with_seal().natives()
    declared = Count("id", filter=Q(storage_backend=Substrate.ICEBERG))
    counted = natives.aggregate(declared=declared, all=Count("id"))

    def bar(label: str, done: int, total: int, begun: float = 0) -> Bar:
        says = _("%(done)s of %(total)s") % {"done": figure(done), "total": figure(total)}
        return Bar(label, {"done": 100 * done / total, "begun": begun / total}, says)

    rows = [bar(_("Phases entered"), phase.rank, Phase.P5.rank)]
    if counted["all"]:
        rows.append(bar(_("Natives recorded rightly"), counted["declared"], counted["all"]))
    if shares:
        begun = [share for share in shares if share < 100]
        rows.append(bar(_("Ports switched"), len(shares) - len(begun), len(shares), sum(begun)))
    return bars(rows, Axis(_("Share done"), "{}%".format), {}, ticks=(0, 25, 50, 75, 100))


def findings_over_time() -> str:
    """A census that could not read every plane is a gap, since its counts are too low."""
    recent = Census.objects.measured().filter(finished_at__gte=timezone.now() - HISTORY).reverse()
    moments = evenly([(pk, at) for pk, at in recent.values_list("id", "finished_at") if at])
    censuses = list(recent.filter(id__in=list(moments)))
    serious = {kind for kind, check in CHECKS.items() if check.severity in SERIOUS}

    def levels(kinds: set[str]) -> list[int | None]:
        return [
            sum(census.seen.get(kind, 0) for kind in kinds) if census.read_every_plane else None
            for census in censuses
        ]

    series = {"lesser": levels(CHECKS.keys() - serious), "bad": levels(serious)}
    legend = {"bad": _("Serious"), "lesser": _("Others")}
    return lines([moments[each.id] for each in censuses], series, Axis(_("Findings")), legend)


def canary_by_step(canary: Canary | None) -> str:
    if canary is None or not canary.samples:
        return ""

    def bar(share: int) -> Bar:
        label = _("At %d%%") % share
        if str(share) not in canary.samples:
            return Bar(label, {}, _("not reached") if share > canary.share else _("no reads yet"))
        seen = Samples(**canary.samples[str(share)])
        parts = {"done": seen.good, "bad": seen.total - seen.good}
        counts = {"good": figure(seen.good), "bad": figure(parts["bad"])}
        return Bar(label, parts, _("%(good)s good, %(bad)s bad") % counts)

    legend = {"done": _("Good reads"), "bad": _("Errors, mismatches and discrepancies")}
    return bars([bar(share) for share in canary.steps], Axis(_("Samples")), legend)
