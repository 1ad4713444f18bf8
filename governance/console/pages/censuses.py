"""The history of censuses, and the one that is running."""

from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet
from django_htmx.http import HttpResponseClientRefresh

from governance.census.runs import request_census
from governance.console.fields import choice_filter
from governance.console.frame import Request, fragment, listing, render
from governance.models import Census

LONG_IN_QUEUE = timedelta(minutes=1)


@dataclass(frozen=True)
class CensusStatus:
    unfinished: Census | None
    ended: Census | None
    measured: Census | None

    @property
    def overdue(self) -> bool:
        """A whole turn of the schedule has been missed."""
        since = self.ended.finished_at if self.ended else None
        return since is not None and timezone.now() - since > 2 * settings.CENSUS_EVERY

    @property
    def stalled(self) -> bool:
        if self.unfinished is None or self.unfinished.state != Census.State.QUEUED:
            return False
        return timezone.now() - self.unfinished.requested_at > LONG_IN_QUEUE


def census_status() -> CensusStatus:
    return CensusStatus(
        Census.objects.filter(state__in=Census.UNFINISHED).order_by("requested_at").first(),
        Census.objects.exclude(finished_at=None).order_by("-finished_at").first(),
        Census.objects.measured().first(),
    )


class CensusFilters(FilterSet):
    state = choice_filter(_("State"), Census.State.values)
    trigger = choice_filter(_("Started by"), Census.Trigger.values)


def index(request: Request) -> HttpResponse:
    censuses = Census.objects.select_related("requester").order_by("-requested_at")
    shown = listing(request, CensusFilters, censuses)
    totals = [(census, _total(census)) for census in shown["page"]]
    return render(
        request, "censuses/index", _("Censuses"), status=census_status(), totals=totals, **shown
    )


def show(request: Request, census: str) -> HttpResponse:
    found = get_object_or_404(Census, id=census)
    return render(request, "censuses/show", found, census=found)


@require_POST
def run(request: Request) -> HttpResponse:
    request_census(actor=request.user)
    return progress(request) if request.htmx else redirect("console:censuses")


def progress(request: Request) -> HttpResponse:
    status = census_status()
    if status.unfinished is None:
        return HttpResponseClientRefresh()  # Every figure on the page may have moved.
    return fragment(request, "censuses/_status", status=status)


def _total(census: Census) -> int | None:
    counts = list(census.counts.values())
    return sum(counts) if counts and None not in counts else None
