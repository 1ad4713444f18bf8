"""How Carbon stands over an existing estate, and what the owner should do next."""

from typing import Any

from django.http import HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from governance.admin.next_steps import NextStep
from governance.admin.shortcuts import Offer, Request, render
from governance.estate import attachment
from governance.estate.attachment import Mode, current_mode, mapping_text
from governance.models import Census, Installation, Phase


def show(request: Request) -> HttpResponse:
    if (mode := current_mode()) is None:
        return render(request, "attachment/show", _("Attachment"))
    seen = attachment.recall()
    return render(
        request,
        "attachment/show",
        _("Attachment"),
        mapping=mapping_text(),
        next_step=_next_step(mode, seen),
        **seen,
    )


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
