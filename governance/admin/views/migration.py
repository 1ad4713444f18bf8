"""The pages that say where the migration stands: its phases, and the attachment to an estate."""

from typing import Any

from django.http import Http404, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from governance.admin.ports import NextStep
from governance.admin.shortcuts import Offer, Request, fragment, render
from governance.census.planes import Planes
from governance.estate.attachment import Mode, current_mode, mapping_text, recall
from governance.models import Census, Decision, Installation, Phase
from governance.rollout.kinds.set_phase import neighbours, standings
from governance.rollout.phases import STAGES
from governance.rollout.retirement import check_retirement


def attachment(request: Request) -> HttpResponse:
    seen: dict[str, Any] = {}
    if (mode := current_mode()) is not None:
        seen = recall()
        seen = seen | {"mapping": mapping_text(), "next_step": _next_step(mode, seen)}
    return render(request, "attachment/show", _("Attachment"), **seen)


def _next_step(mode: Mode, seen: dict[str, Any]) -> NextStep:
    census, phase = Census.objects.measured().first(), Installation.current_phase()
    if (seen.get("verification") or {}).get("faults"):
        return NextStep(_("Fix the mapping or the setting that is named below, and attach again."))
    if (seen.get("trials") or {}).get("refused"):
        return NextStep(_("Fix what refuses the writes below, and attach again."))
    if census is None or not census.read_every_plane:
        censuses = Offer(_("Go to censuses"), reverse("console:censuses"))
        return NextStep(_("Take a complete census."), censuses)
    if mode == Mode.OBSERVE:
        findings = Offer(_("Go to findings"), reverse("console:findings"))
        return NextStep(_("Read the findings. To act on them, attach in govern mode."), findings)
    if phase == Phase.P5:
        return NextStep(_("There is no migration work to do."))
    phases = Offer(_("Go to phases"), reverse("console:phases"))
    return NextStep(_("Propose phase %s.") % Phase.values[phase.rank + 1], phases)


def phases(request: Request) -> HttpResponse:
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


def phase_guards(request: Request, phase: str) -> HttpResponse:
    if phase not in STAGES:
        raise Http404
    guards = STAGES[phase].cached_guards(Planes(), may_scan=request.user.is_operator)
    return fragment(request, "parts/guards", guards=guards)
