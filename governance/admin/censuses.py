"""The list of censuses, a census's page and changes, and the progress of the one that runs."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from governance.admin.base import ConsoleChangeList, ReadOnlyAdmin
from governance.admin.columns import DASH, column, csv_columns, display, link
from governance.admin.filters import choice_filter
from governance.admin.forms import translated_choices
from governance.admin.pictures import findings_over_time
from governance.admin.shortcuts import Request, fragment, render
from governance.admin.site import site
from governance.census.changes import COMPARED, Difference, diff
from governance.census.checks import CHECKS
from governance.census.runs import request_census
from governance.i18n import translated, word
from governance.models import Census, Severity, Usage
from governance.refusals import Invalid
from governance.templatetags.console import ago, badge, figure, timestamp

LONG_IN_QUEUE = timedelta(minutes=1)
MAX_SHOWN = 50


@dataclass(frozen=True)
class CensusStatus:
    unfinished: Census | None
    ended: Census | None
    measured: Census | None
    listed: Census | None

    @property
    def overdue(self) -> bool:
        """Whether a whole turn of the schedule has been missed."""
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
        Census.objects.listings().first(),
    )


def _total(census: Census) -> int | None:
    counts = list(census.counts.values())
    return sum(counts) if counts and None not in counts else None


@admin.register(Census, site=site)
class CensusAdmin(ReadOnlyAdmin):
    title = _("Censuses")
    list_display = (
        "requested",
        column(_("State"), "state", badge),
        "started_by",
        column(_("Bucket"), "lists_bucket", lambda whole: _("listed") if whole else _("rechecked")),
        column(_("Findings seen"), "", lambda census: figure(_total(census)), "number"),
        "unread",
        column(_("Finished"), "finished_at", ago, "quiet"),
    )
    list_filter = (
        "state",
        choice_filter("trigger", _("Started by"), translated_choices(Census.Trigger)),
    )
    list_select_related = ("requester",)
    ordering = ("-requested_at",)
    csv_columns = csv_columns(
        *("id", "requested_at", "finished_at", "state", "trigger", "requester", "error"),
        findings_seen=_total,
    )

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        return {"status": census_status(), "over_time": findings_over_time()}

    @display(_("Requested (UTC)"), "name nowrap", "requested_at")
    def requested(self, census: Census) -> str:
        return link(timestamp(census.requested_at), reverse("console:census", args=[census.id]))

    @display(_("Started by"))
    def started_by(self, census: Census) -> str:
        return format_html(
            '{} <span class="quiet">· {}</span>', word(census.trigger), census.requester
        )

    @display(_("Could not read"), "long")
    def unread(self, census: Census) -> str:
        return translated(census.error or next((each["reason"] for each in census.unknowns), DASH))


class SinceForm(forms.Form):
    since = forms.ModelChoiceField(Census.objects.all(), required=False)


def show(request: Request, census: str) -> HttpResponse:
    found = get_object_or_404(Census, id=census)
    checks = sorted(CHECKS.values(), key=lambda check: Severity.worst_first(check.severity))
    counts = [(check, found.counts.get(check.kind)) for check in checks]
    seen = [(check, count) for check, count in counts if count != 0]
    clear = [check.kind for check, count in counts if count == 0]
    return render(request, "censuses/show", translated(found), census=found, seen=seen, clear=clear)


def changes(request: Request, census: str) -> HttpResponse:
    """Shows what changed since the census that the URL names, or else the one before."""
    newer, asked = get_object_or_404(Census, id=census), SinceForm(request.GET)
    if not asked.is_valid():
        raise Invalid(str(_("There is no such census to compare with.")), field="since")
    before = Census.objects.measured().filter(finished_at__lt=newer.finished_at or timezone.now())
    earlier = list(before[:MAX_SHOWN])
    older = asked.cleaned_data["since"] or next(iter(earlier), None)
    difference = diff(older, newer) if older else None
    return render(
        request,
        "censuses/changes",
        _("What changed"),
        census=newer,
        earlier=dict.fromkeys([*earlier, older]),
        difference=difference,
        turned=difference and {_("Opened"): difference.opened, _("Closed"): difference.closed},
        growth=difference and _growth(difference),
        most=MAX_SHOWN,
    )


@require_POST
def run(request: Request) -> HttpResponse:
    request_census(actor=request.user)
    return progress(request) if request.htmx else redirect("console:censuses")


def progress(request: Request) -> HttpResponse:
    status = census_status()
    if status.unfinished is None:
        return HttpResponseClientRefresh()  # Every figure on the page may have moved.
    return fragment(request, "censuses/_status", status=status)


def _growth(difference: Difference) -> dict[str, int] | None:
    if difference.storage is None:
        return None
    whole = (each for each in difference.storage if each.subject.level == Usage.Level.BUCKET)
    return next((each.growth for each in whole), dict.fromkeys(COMPARED, 0))
