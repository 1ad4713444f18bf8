"""The list of decisions, and which of them wait for this user."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.db.models import Case, F, QuerySet, When
from django.urls import reverse
from django.utils.functional import lazy
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from governance.access.privileges import require_owner
from governance.admin.base import ConsoleChangeList, ReadOnlyAdmin, one_row_action
from governance.admin.columns import column, csv_columns, display, template_column
from governance.admin.filters import choice_filter, field_filter
from governance.admin.shortcuts import Request, propose_url, why_refused
from governance.admin.site import site
from governance.decisions import approval, bound_readers
from governance.decisions.kind import KINDS
from governance.i18n import translated, word
from governance.models import Decision, Principal
from governance.templatetags.console import ago

State = Decision.State


def label_of(kind: str) -> str:
    """A kind's name for people. One that this release no longer has keeps its identifier."""
    return translated(KINDS[kind].label) if kind in KINDS else kind


def why_not_approver(user: Principal, decision: Decision) -> str:
    not_owner = why_refused(require_owner, user, _("approve a decision"))
    return not_owner or why_refused(approval.waiver_for, decision, user)


def waiting_for(user: Principal, decisions: Iterable[Decision]) -> list[Decision]:
    """Returns those that the user may approve, with one query for all that are alike."""
    answers: dict[tuple[bool, bool], bool] = {}

    def may_approve(decision: Decision) -> bool:
        alike = (decision.proposer_id == user.id, decision.harmless)
        if alike not in answers:
            answers[alike] = not why_not_approver(user, decision)
        return answers[alike]

    return [each for each in decisions if each.state == State.PENDING and may_approve(each)]


def without_plans(decisions: QuerySet[Decision]) -> QuerySet[Decision]:
    """Leaves out the plans, for a list. One may name every dataset, and run to megabytes."""
    return decisions.defer("preview", "guards", "latest_guards").annotate(  # type: ignore[no-redef]
        harmless=F("preview__harmless"), recommendation=F("preview__recommendation")
    )


def propose_anew_url(decision: Decision) -> str:
    if decision.undoes_id and decision.state != Decision.State.APPLIED:
        return reverse("console:undo", args=[decision.undoes_id])
    return propose_url(decision.kind, **decision.params)


def _withheld(row: Decision) -> Decision:
    shown: Any = bound_readers.withheld(row)
    shown.recommendation = shown.preview["recommendation"]
    return shown  # type: ignore[no-any-return]


@admin.register(Decision, site=site)
class DecisionAdmin(ReadOnlyAdmin):
    title = _("Decisions")
    list_display = (
        template_column(_("Decision"), "decision/title", "name"),
        template_column(_("State"), "decision/state", "nowrap", "state"),
        "kind_label",
        column(_("Advice when proposed"), "recommendation", word),
        "proposed",
    )
    list_filter = (
        "state",
        choice_filter(
            "kind", _("Kind"), [(name, lazy(label_of, str)(name)) for name in sorted(KINDS)]
        ),
        field_filter("proposer", _("Proposed by"), "proposer__name__icontains"),
    )
    list_select_related = ("proposer", "decider")
    search_fields = ("title", "kind", "reason")
    ordering = (Case(When(state__in=Decision.OPEN, then=0), default=1), "-proposed_at")
    actions = (
        one_row_action("undo", _("Undo"), lambda row: reverse("console:undo", args=[row.id])),
        one_row_action("propose_anew", _("Propose it anew"), propose_anew_url),
    )
    csv_columns = csv_columns(
        *("id", "title", "kind", "state", "reason", "proposer", "proposed_at"),
        *("decider", "decided_at", "scheduled_for", "applied_at", "note"),
    )

    def get_queryset(self, request: Request) -> QuerySet[Decision]:
        binds = Case(When(bound_readers.binding(request.user), then=True), default=False)
        return without_plans(Decision.objects.annotate(is_withheld=binds))  # type: ignore[no-redef]

    def with_details(self, objects: list[Any]) -> list[Any]:
        return [_withheld(each) if each.is_withheld else each for each in objects]

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        return {"waiting": waiting_for(request.user, changelist.result_list)}

    def is_selectable(self, row: Decision) -> bool:
        return row.state not in Decision.OPEN

    @display(_("Kind"), "", "kind")
    def kind_label(self, decision: Decision) -> str:
        shown = '{}<div class="quiet"><code>{}</code></div>'
        return format_html(shown, label_of(decision.kind), decision.kind)

    @display(_("Proposed"), "quiet", "proposed_at")
    def proposed(self, decision: Decision) -> str:
        return format_html("{}<br>{}", decision.proposer, ago(decision.proposed_at))
