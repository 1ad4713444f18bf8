"""Proposing the remedies of several ticked findings at once."""

from django import forms
from django.db import transaction
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from governance.access.privileges import require_operator, visible_findings
from governance.admin.frame import Request, bound, done, fragment, objection, render, submit
from governance.admin.paging import PAGE_SIZE
from governance.admin.params import ReasonForm
from governance.admin.remedies import REMEDIES, gathered
from governance.census.checks import CHECKS
from governance.decisions import proposals
from governance.models import Finding
from governance.refusals import Conflict, Invalid


def propose(request: Request) -> HttpResponse:
    ticked = _ticked(request)
    remedies = gathered(ticked)
    ready = [each.proposal for each in remedies if each.proposal and not each.decision]
    form = bound(request, ReasonForm)

    @transaction.atomic
    def file(reason: str) -> HttpResponse:
        require_operator(request.user, "propose a decision")
        if not ready:
            raise Conflict(_("None of these is left to propose."))
        filed = [proposals.propose(each, reason, actor=request.user) for each in ready]
        message = ngettext(
            "Proposed %d decision. Nothing changes until an owner approves it.",
            "Proposed %d decisions. Nothing changes until an owner approves them.",
            len(filed),
        ) % len(filed)
        if len(filed) == 1:
            return done(request, message, "console:decision", filed[0].id)
        return done(request, message, "console:decisions")

    return submit(form, file) or render(
        request,
        "findings/mend",
        _("Mend the selected findings"),
        form=form,
        remedies=remedies,
        ready=len(ready),
        by_hand=[(each, CHECKS.get(each.kind)) for each in ticked if each.kind not in REMEDIES],
        button=ngettext("File %d proposal", "File %d proposals", len(ready)) % len(ready),
        why_not=objection(require_operator, request.user, "propose a decision"),
    )


def preview(request: Request) -> HttpResponse:
    """Of the one proposal that these findings share."""
    match gathered(_ticked(request)):
        case [remedy] if remedy.proposal:
            return fragment(request, "findings/_remedy", plan=proposals.preview(remedy.proposal))
    return fragment(request, "findings/_remedy")


def _ticked(request: Request) -> list[Finding]:
    """Without those that have closed since."""
    texts = request.GET.getlist("finding")
    if len(texts) > PAGE_SIZE:
        raise Invalid(_("Select at most %d findings at a time.") % PAGE_SIZE, field="finding")
    try:
        ids = [forms.UUIDField().clean(text) for text in texts]
    except forms.ValidationError:
        raise Invalid(_("A finding is named by its id."), field="finding") from None
    unclosed = visible_findings(request.user).exclude(state=Finding.State.CLOSED)
    return list(unclosed.filter(id__in=ids).select_related("workspace").worst_first())
