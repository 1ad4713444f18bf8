"""The guided plan: its goals and questions, and a proposed plan from review to its end."""

from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.access.principals import active_owners
from governance.access.privileges import require_operator
from governance.admin.decisions import why_not_approver
from governance.admin.forms import ReasonForm
from governance.admin.pictures import migration_progress
from governance.admin.shortcuts import Offer, Request, form_page, render, succeed, why_refused
from governance.admin.timelines import timeline_of
from governance.i18n import translated
from governance.models import Decision, PlanRun, PlanStep, Principal
from governance.planning import runs
from governance.planning.exposure import current_exposure
from governance.planning.goals import (
    Goal,
    current_goals,
    open_plan,
    plan_for,
    propose_plan,
    suggested,
)
from governance.planning.kinds.run_plan import RunPlan
from governance.planning.problems import Problem, current_problems
from governance.planning.questions import Question


@dataclass(frozen=True)
class PlanStatus:
    """A plan that was proposed, as one reader sees it."""

    decision: Decision
    run: PlanRun | None
    # Each step as it was reviewed, and once the plan is approved, how far it is.
    steps: list[tuple[dict[str, Any], PlanStep | None]]
    may_approve: bool
    approvers: list[Principal]

    @classmethod
    def of(cls, decision: Decision, reader: Principal) -> "PlanStatus":
        run, reviewed = getattr(decision, "run", None), decision.preview["steps"]
        taken = run.steps.all() if run else [None] * len(reviewed)
        approvers = [each for each in active_owners() if not why_not_approver(each, decision)]
        steps = list(zip(reviewed, taken, strict=True))
        return cls(decision, run, steps, reader in approvers, approvers)

    @property
    def state(self) -> str:
        return self.run.state if self.run else self.decision.state

    @property
    def done(self) -> int:
        return sum(bool(step and step.finished_at) for _reviewed, step in self.steps)

    @property
    def current(self) -> dict[str, Any] | None:
        """The step that it is at, or stopped at."""
        return self.steps[self.done][0] if self.done < len(self.steps) else None


@dataclass(frozen=True)
class Standing:
    """What comes next: a plan that is open, or else the goals for one."""

    plan: PlanStatus | None
    # The latest plan, if it was a surprise that ended it.
    stopped: PlanStatus | None
    goals: list[Goal]

    @property
    def steps(self) -> int:
        return sum(len(goal.ready) for goal in self.goals)


def standing(reader: Principal, goals: list[Goal]) -> Standing:
    if plan := open_plan():
        return Standing(PlanStatus.of(plan, reader), None, [])
    last = PlanRun.objects.order_by("started_at").last()
    if last and last.state == PlanRun.State.STOPPED:
        return Standing(None, PlanStatus.of(last.decision, reader), suggested(goals))
    return Standing(None, None, suggested(goals))


def with_buttons(problems: list[Problem], goals: list[Goal]) -> list[tuple[Problem, Offer]]:
    planned = _planned(goals)

    def button(problem: Problem) -> Offer:
        if problem.goal in planned:
            return Offer(_("See its plan"), reverse("console:plan", fragment=problem.goal))
        kind = {"kind": problem.evidence[0][0].kind}
        return Offer(_("See what to do"), reverse("console:findings", query=kind))

    return [(problem, button(problem)) for problem in problems]


def _planned(goals: list[Goal]) -> set[str]:
    return {goal.key for goal in goals if goal.items}


class GoalsForm(ReasonForm):
    """Its template draws the ticks and the questions, each beside its goal."""

    def __init__(self, data: Any, *, goals: list[Goal], initial: dict[str, Any]) -> None:
        reason = _("To fix what the latest census found.")
        ticked = [goal.key for goal in suggested(goals)]
        super().__init__(data, initial=initial | {"goals": ticked, "reason": reason})
        self.fields["goals"] = forms.MultipleChoiceField(
            choices=[(goal.key, goal.title) for goal in goals], required=False
        )
        for item in (item for goal in goals for item in goal.ready):
            if isinstance(item, Question):
                self.fields[item.key] = forms.CharField(required=False)


def guide(request: Request) -> HttpResponse:
    exposure = current_exposure()
    every = current_goals(exposure)

    def file(goals: list[str], reason: str, **answers: str) -> HttpResponse:
        decision = propose_plan(plan_for(every, goals, answers), reason, actor=request.user)
        message = _("Proposed. Nothing changes until an owner approves it.")
        return succeed(request, message, "console:plan-run", decision.id)

    by_hand = [each for each in current_problems(exposure) if each.goal not in _planned(every)]
    past = PlanRun.objects.select_related("decision").defer("decision__preview")
    return form_page(
        request,
        _("Plan"),
        partial(GoalsForm, goals=every),
        file,
        "plans/guide",
        goals=[goal for goal in every if goal.items],
        reached=[goal for goal in every if not goal.items],
        standing=standing(request.user, every),
        by_hand=with_buttons(by_hand, every),
        progress=migration_progress(),
        past=past.order_by("-started_at")[:5],
        why_not=why_refused(require_operator, request.user, _("propose a decision")),
    )


def show(request: Request, plan: UUID) -> HttpResponse:
    found = get_object_or_404(Decision, id=plan, kind=RunPlan.kind)
    return render(
        request,
        "plans/show",
        translated(found.title),
        plan=PlanStatus.of(found, request.user),
        decision=found,
        progress=migration_progress(),
        timeline=timeline_of(found),
    )


@require_POST
def cancel(request: Request, plan: UUID) -> HttpResponse:
    runs.cancel(get_object_or_404(PlanRun, pk=plan), actor=request.user)
    return succeed(request, _("Cancelled. No further step will start."), "console:plan-run", plan)
