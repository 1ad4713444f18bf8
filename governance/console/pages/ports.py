"""How each port stands in the migration, and the history of one."""

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from governance.console.frame import Request, came_from, fragment, render
from governance.console.next_steps import PortLine, port_lines
from governance.models import Canary, Observation, Port
from governance.rollout.port_status import FAULTS
from governance.rollout.replays import request_replay

MOST_SHOWN = 50


def index(request: Request) -> HttpResponse:
    lines = port_lines()
    if request.htmx:
        return fragment(request, "ports/_lines", lines=lines, busy=_busy(lines))
    return render(request, "ports/index", _("Ports"), lines=lines, busy=_busy(lines))


def show(request: Request, port: str) -> HttpResponse:
    lines = [line for line in port_lines() if line.port.id == port]
    if not lines:
        raise Http404
    found = lines[0].port
    canaries = Canary.objects.filter(port=found.name).select_related("decision")
    faults = Observation.objects.filter(port=found.name, outcome__in=FAULTS)
    context = {
        "port": found,
        "lines": lines,
        "busy": _busy(lines),
        "canaries": canaries.order_by("-started_at")[:MOST_SHOWN],
        "faults": faults.prefetch_related("dataset").order_by("-at")[:MOST_SHOWN],
    }
    if request.htmx:
        return fragment(request, "ports/_port", **context)
    return render(request, "ports/show", found.name, **context)


@require_POST
def replay(request: Request, port: str) -> HttpResponse:
    request_replay(get_object_or_404(Port, id=port), actor=request.user)
    return redirect(came_from(request) or "console:ports")


def _busy(lines: list[PortLine]) -> bool:
    return any(line.replaying or line.judging or line.unjudged for line in lines)
