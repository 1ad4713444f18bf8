"""What the bucket holds by tenant, prefix and table, now and over time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.db.models import Exists, OuterRef, Q
from django.http import HttpResponseBase
from django.utils.translation import gettext_lazy as _
from django_filters import CharFilter, ChoiceFilter, FilterSet

from governance.admin.exports import exported, named
from governance.admin.fields import tenant_filter, worded
from governance.admin.frame import Request, listing, render
from governance.admin.sparklines import Sparkline, draw
from governance.models import Census, Dataset, FormerLocation, PurgedObject, Usage

Level = Usage.Level

TREND_FOR = timedelta(days=30)
TREND_POINTS = 40
COLUMNS = named(
    "level",
    "name",
    "prefix",
    "tables",
    "total_objects",
    "total_bytes",
    "data_bytes",
    "metadata_bytes",
    "orphan_bytes",
    "scan_files",
    "scan_bytes",
    "manifests",
    "snapshots",
    "mean_file_bytes",
    "target_file_bytes",
    tenant="workspace.slug",
)


class UsageFilters(FilterSet):
    level = ChoiceFilter(
        label=_("By"), choices=worded([Level.TENANT, Level.PREFIX, Level.TABLE]), empty_label=None
    )
    q = CharFilter("name", "icontains", label=_("Search"), widget=forms.SearchInput)
    tenant = tenant_filter("workspace")
    prefix = CharFilter(label=_("Tables under prefix"), lookup_expr="startswith")


@dataclass(frozen=True)
class Line:
    usage: Usage
    trend: Sparkline
    # Where the trend starts.
    since: datetime | None
    first_bytes: int

    @property
    def other_bytes(self) -> int:
        """In volumes, the quarantine, and the places that moves have left."""
        usage = self.usage
        return usage.total_bytes - usage.data_bytes - usage.metadata_bytes - usage.orphan_bytes

    @property
    def parts(self) -> dict[str, int]:
        return {
            "data": self.usage.data_bytes,
            "metadata": self.usage.metadata_bytes,
            "orphans": self.usage.orphan_bytes,
            "other": self.other_bytes,
        }


def index(request: Request) -> HttpResponseBase:
    census = last_listing()
    usage = Usage.objects.filter(census=census).select_related("workspace")
    largest = usage.exclude(level=Level.BUCKET).order_by("-total_bytes", "name", "id")
    shown = listing(request, UsageFilters, largest, level=Level.TENANT)
    if file := exported(request, shown, COLUMNS):
        return file
    lines = with_trends([*usage.filter(level=Level.BUCKET), *shown["page"]], census)
    return render(
        request,
        "storage/index",
        _("Storage"),
        bucket=lines[0] if lines else None,
        lines=lines[1:],
        former_locations=FormerLocation.objects.count(),
        quarantined=PurgedObject.objects.filter(state=PurgedObject.State.QUARANTINED).count(),
        **_source(census),
        **shown,
    )


def storage_of(dataset: Dataset) -> dict[str, Any]:
    census = last_listing()
    usage = Usage.objects.filter(census=census, level=Level.TABLE, dataset=dataset)
    return {
        "line": next(iter(with_trends(usage, census)), None),
        "former": FormerLocation.objects.filter(dataset=dataset).order_by("-left_at"),
        **_source(census),
    }


def last_listing() -> Census | None:
    """The latest census that could list the whole bucket."""
    return Census.objects.measured().filter(usage__level=Level.BUCKET).first()


def with_trends(usage: Iterable[Usage], census: Census | None) -> list[Line]:
    if not (subjects := list(usage)) or census is None:
        return []
    moments = _moments(census)
    history = Usage.objects.filter(
        census__in=list(moments),
        level__in={each.level for each in subjects},
        key__in={each.key for each in subjects},
    )
    sizes = {
        (level, key, census_id): size
        for level, key, census_id, size in history.values_list(
            "level", "key", "census", "total_bytes"
        )
    }

    def line(subject: Usage) -> Line:
        levels = [sizes.get((subject.level, subject.key, each)) for each in moments]
        known = [
            (at, size)
            for at, size in zip(moments.values(), levels, strict=True)
            if size is not None
        ]
        return Line(subject, draw(levels, max(size for _at, size in known)), *known[0])

    return [line(each) for each in subjects]


def _moments(last: Census) -> dict[Any, datetime]:
    """Censuses evenly spread in time, oldest first. One that could not list the bucket is a gap."""
    assert last.finished_at
    end = last.finished_at
    kept = Exists(Usage.objects.filter(census=OuterRef("pk"), level=Level.BUCKET))
    recent = Census.objects.measured().filter(finished_at__range=(end - TREND_FOR, end))
    ended = recent.filter(kept | Q(figures__storage=None)).reverse()
    moments = [(pk, at) for pk, at in ended.values_list("id", "finished_at") if at]
    if len(moments) <= TREND_POINTS:
        return dict(moments)
    slot = (end - moments[0][1]) / TREND_POINTS
    return dict({(end - at) // slot: (pk, at) for pk, at in moments}.values())


def _source(census: Census | None) -> dict[str, Any]:
    return {"census": census, "outdated": census != Census.objects.measured().first()}
