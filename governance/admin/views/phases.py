"""The migration's phases, and what stands before each."""

from django.http import Http404, HttpResponse
from django.utils.translation import gettext as _

from governance.admin.shortcuts import Request, fragment, render
from governance.census.planes import Planes
from governance.models import Decision, Installation, Phase
from governance.rollout.kinds.set_phase import neighbours, standings
from governance.rollout.phases import STAGES
from governance.rollout.retirement import check_retirement


def index(request: Request) -> HttpResponse:
    current = Installation.current_phase()
    return render(
        request,
        "phases/index",
        _("Phases"),
        current=current,
        undecided=Decision.objects.filter(kind="set-phase", state__in=Decision.OPEN),
        finished=current == Phase.P5,
        standings=standings(with_guards=False),
        previous=next((phase for phase in neighbours(current) if current.reached(phase)), None),
    )


def retirement(request: Request) -> HttpResponse:
    return fragment(request, "phases/_retirement", retirement=check_retirement())


def guards(request: Request, phase: str) -> HttpResponse:
    if phase not in STAGES:
        raise Http404
    return fragment(request, "parts/guards", guards=STAGES[phase].cached_guards(Planes()))
