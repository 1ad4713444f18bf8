"""The pages that propose a decision of any kind, with its preview in sight."""

from functools import partial
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.access.privileges import require_operator
from governance.admin.forms import ReasonForm
from governance.admin.shortcuts import (
    Request,
    bound_form,
    form_page,
    fragment,
    render,
    submit,
    succeed,
    why_refused,
)
from governance.admin.views.comparison import compared_by
from governance.admin.views.proposal_forms import ParamsForm, ProposalForm, proposal_of
from governance.decisions import proposals
from governance.decisions.kind import KINDS, Kind
from governance.i18n import translated
from governance.models import Decision

# By a kind's name, or else by the package that defines it.
GROUPS = [
    (_("Phases"), {"set-phase", "declare-substrate", "undeclare-substrate"}),
    (
        _("Ports and canaries"),
        {"add-port", "remove-port", "port-authority", "port-mode"}
        | {"stop-canary", "return-to-flags"},
    ),
    (_("Flags"), {"set-read-flag", "set-write-flag", "pin"}),
    (_("Mirrors and promotion"), {"rollout"}),
    (_("Storage and the catalog"), {"maintenance"}),
    (_("Stewardship"), {"decisions"}),
]


def kinds(request: Request) -> HttpResponse:
    groups: dict[str, list[tuple[str, str]]] = {str(heading): [] for heading, __ in GROUPS}
    for name, kind in sorted(KINDS.items()):
        known_by = {name, *kind.__module__.split(".")}
        heading = next((each for each, names in GROUPS if known_by & names), GROUPS[-1][0])
        groups[str(heading)].append((name, translated(kind.__doc__)))
    filled = [(heading, purposes) for heading, purposes in groups.items() if purposes]
    return render(request, "decisions/kinds", _("Propose a decision"), groups=filled)


def propose(request: Request, kind: str) -> HttpResponse:
    def file(reason: str, **params: Any) -> HttpResponse:
        proposal = proposal_of(kind, params)
        return _filed(request, proposals.propose(proposal, reason, actor=request.user))

    title = _("Propose %(kind)s") % {"kind": kind}
    form, purpose = partial(ProposalForm, kind=_kind(kind)), translated(_kind(kind).__doc__)
    return _proposal_page(request, title, form, file, kind=kind, purpose=purpose)


@require_POST
def preview(request: Request, kind: str) -> HttpResponse:
    form = bound_form(request, ParamsForm, kind=_kind(kind))

    def show(**params: Any) -> HttpResponse:
        return fragment(request, "decisions/_preview", **_previewed(proposal_of(kind, params)))

    return submit(form, show) or fragment(request, "decisions/_preview", form=form)


def undo(request: Request, decision: str) -> HttpResponse:
    original = get_object_or_404(Decision, id=decision)

    def file(reason: str) -> HttpResponse:
        return _filed(request, proposals.propose_undo(original, reason, actor=request.user))

    title = _("Undo: %(title)s") % {"title": translated(original.title)}
    purpose = _("An undo is a decision of its own, with its own guards and approval.")
    previewed = _previewed(proposals.inverse_of(original))
    return _proposal_page(request, title, ReasonForm, file, purpose=purpose, **previewed)


def _proposal_page(request: Request, title: str, form: Any, file: Any, **more: Any) -> HttpResponse:
    why_not = why_refused(require_operator, request.user, _("propose a decision"))
    return form_page(request, title, form, file, "decisions/propose", why_not=why_not, **more)


def _previewed(proposal: Kind) -> dict[str, Any]:
    plan = proposals.preview(proposal)
    heading = translated(proposal.title())
    return {"plan": plan, "heading": heading, "compared": compared_by(proposal)}


def _filed(request: Request, decision: Decision) -> HttpResponse:
    message = _("Proposed. Nothing changes until an owner approves it.")
    return succeed(request, message, "console:decision", decision.id)


def _kind(name: str) -> type[Kind]:
    if name not in KINDS:
        raise Http404
    return KINDS[name]
