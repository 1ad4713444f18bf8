"""How each port stands in the migration, and the history of one."""

from django.db.models import Q, QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.admin.exports import exported, named
from governance.admin.fields import choice_filter, search_filter
from governance.admin.frame import Request, came_from, fragment, listing, render
from governance.admin.next_steps import PortLine, port_lines
from governance.admin.timelines import timeline_of
from governance.models import Canary, Observation, Port
from governance.rollout.port_status import FAULTS
from governance.rollout.replays import request_replay

MAX_SHOWN = 50


COLUMNS = named(
    name="port.name",
    description="port.description",
    strict="port.strict",
    mode="status.mode",
    column_share="port.column_share",
    samples="status.samples",
    mismatches=lambda line: line.faults[0],
    discrepancies=lambda line: line.faults[1],
    errors=lambda line: line.faults[2],
    postgres_ms="status.postgres_ms",
    iceberg_ms="status.iceberg_ms",
    canary="status.canary.state",
    next_step="next.why",
)


class PortFilters(FilterSet):
    q = search_filter("name")
    authority = choice_filter(_("Authority"), ["flags", "column"], method="by_authority")

    def by_authority(self, ports: QuerySet[Port], name: str, authority: str) -> QuerySet[Port]:
        whole = Q(column_share=100)
        return ports.filter(whole if authority == "column" else ~whole)


def index(request: Request) -> HttpResponseBase:
    shown = listing(request, PortFilters, Port.objects.order_by("name"))
    lines = _lines_of(list(shown["page"]))
    return exported(request, shown, COLUMNS, _lines_of) or render(
        request, "ports/index", _("Ports"), lines=lines, busy=_busy(lines), **shown
    )


def show(request: Request, port: str) -> HttpResponse:
    found = get_object_or_404(Port, id=port)
    lines = _lines_of([found])
    canaries = Canary.objects.filter(port=found.name).select_related("decision")
    faults = Observation.objects.filter(port=found.name, outcome__in=FAULTS)
    context = {
        "port": found,
        "lines": lines,
        "busy": _busy(lines),
        "timeline": timeline_of(found),
        "canaries": canaries.order_by("-started_at")[:MAX_SHOWN],
        "faults": faults.prefetch_related("dataset").order_by("-at")[:MAX_SHOWN],
    }
    if request.htmx:
        return fragment(request, "ports/_port", **context)
    return render(request, "ports/show", found.name, **context)


@require_POST
def replay(request: Request, port: str) -> HttpResponse:
    request_replay(get_object_or_404(Port, id=port), actor=request.user)
    return redirect(came_from(request) or "console:ports")


def _lines_of(ports: list[Port]) -> list[PortLine]:
    """A port's next step depends on the others."""
    return [line for line in port_lines() if line.port in ports]


def _busy(lines: list[PortLine]) -> bool:
    return any(line.replaying or line.judging or line.unjudged for line in lines)
