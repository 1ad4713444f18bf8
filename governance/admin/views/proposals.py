"""Proposing a decision of any kind, with its preview in sight."""

from inspect import cleandoc
from typing import Any
from urllib.parse import urlencode

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.access.privileges import require_operator
from governance.admin.frame import Request, bound, done, fragment, objection, render, submit
from governance.admin.params import ParamsForm, ProposalForm, ReasonForm, as_text
from governance.admin.titles import QUESTION, title_of
from governance.admin.views.comparison import compared_by
from governance.decisions import proposals
from governance.decisions.kind import KINDS, Kind
from governance.language.prose import translated
from governance.models import Decision

# By the module or package of a kind. The first that matches wins, and the last takes the rest.
GROUPS = {
    _("Phases"): ("rollout.set_phase", "rollout.declare"),
    _("Ports and canaries"): ("rollout.port",),
    _("Flags"): ("rollout.flags",),
    _("Mirrors and promotion"): ("rollout",),
    _("Storage and the catalog"): ("repairs",),
    _("Stewardship"): ("",),
}


def propose_url(kind: str, /, **params: Any) -> str:
    query = urlencode({name: as_text(value) for name, value in params.items()})
    return f"{reverse('console:propose', args=[kind])}?{query}"


def kinds(request: Request) -> HttpResponse:
    groups: dict[object, list[tuple[str, str]]] = {heading: [] for heading in GROUPS}
    for name, kind in sorted(KINDS.items()):
        module = kind.__module__.removeprefix("governance.")
        heading = next(each for each, modules in GROUPS.items() if module.startswith(modules))
        groups[heading].append((name, _purpose(kind)))
    filled = [(heading, purposes) for heading, purposes in groups.items() if purposes]
    return render(request, "decisions/kinds", _("Propose a decision"), groups=filled)


def propose(request: Request, kind: str) -> HttpResponse:
    form = bound(request, ProposalForm, kind=_kind(kind))

    def file(reason: str, **params: Any) -> HttpResponse:
        return _filed(request, proposals.propose(form.proposal(), reason, actor=request.user))

    return submit(form, file) or render(
        request,
        "decisions/propose",
        _("Propose %(kind)s") % {"kind": kind},
        form=form,
        kind=kind,
        purpose=_purpose(form.kind),
        why_not=objection(require_operator, request.user, "propose a decision"),
    )


@require_POST
def preview(request: Request, kind: str) -> HttpResponse:
    form = bound(request, ParamsForm, kind=_kind(kind))

    def show(**params: Any) -> HttpResponse:
        return fragment(request, "decisions/_preview", **_previewed(form.proposal()))

    return submit(form, show) or fragment(request, "decisions/_preview", form=form)


def undo(request: Request, decision: str) -> HttpResponse:
    original = get_object_or_404(Decision, id=decision)
    form = bound(request, ReasonForm)

    def file(reason: str) -> HttpResponse:
        return _filed(request, proposals.propose_undo(original, reason, actor=request.user))

    return submit(form, file) or render(
        request,
        "decisions/propose",
        _("Undo: %(title)s") % {"title": title_of(original)},
        form=form,
        purpose=_("An undo is a decision of its own, with its own guards and approval."),
        why_not=objection(require_operator, request.user, "propose a decision"),
        **_previewed(proposals.inverse_of(original)),
    )


def _previewed(proposal: Kind) -> dict[str, Any]:
    plan = proposals.preview(proposal)
    heading = proposal.title() if proposal.kind == QUESTION else translated(proposal.title())
    return {"plan": plan, "heading": heading, "compared": compared_by(proposal)}


def _filed(request: Request, decision: Decision) -> HttpResponse:
    message = _("Proposed. Nothing changes until an owner approves it.")
    return done(request, message, "console:decision", decision.id)


def _kind(name: str) -> type[Kind]:
    if name not in KINDS:
        raise Http404
    return KINDS[name]


def _purpose(kind: type[Kind]) -> str:
    return translated(cleandoc(kind.__doc__ or ""))
