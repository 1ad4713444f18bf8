"""The goals that Carbon suggests, and the plans that owners have approved."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import require_role
from governance.api.base import ReadOnlyViewSet, RolesOnly, SummaryViewSet
from governance.decisions.kind import Kind
from governance.models import PlanRun, PlanStep
from governance.planning import runs
from governance.planning.exposure import current_exposure
from governance.planning.goals import Goal, Item, current_goals
from governance.planning.kinds.run_plan import StepParams
from governance.planning.questions import Question


class ChoiceSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField()
    params = serializers.DictField()


class GoalStepSerializer(serializers.Serializer[Any]):
    title = serializers.CharField()
    choices = ChoiceSerializer(
        many=True, help_text="One; several if it is a question; none if it is an obstacle."
    )


class GoalSerializer(serializers.Serializer[Any]):
    key = serializers.CharField()
    title = serializers.CharField()
    urgent = serializers.BooleanField()
    measured = serializers.BooleanField(help_text="False if the census could not tell.")
    after = serializers.ListField(child=serializers.CharField(), help_text="Goals that come first.")
    steps = GoalStepSerializer(many=True)


@extend_schema_serializer(many=False)
class GoalsSerializer(serializers.Serializer[Any]):
    goals = GoalSerializer(many=True)


class GoalViewSet(SummaryViewSet):
    @extend_schema(responses=GoalsSerializer)
    def list(self, request: Request) -> Response:
        """The decisions from here to healthy, in order. Propose any of them as a `run-plan`."""
        require_role(self.actor, "see the plan")
        goals = [_goal(each) for each in current_goals(current_exposure())]
        return Response(GoalsSerializer({"goals": goals}).data)


def _goal(goal: Goal) -> dict[str, Any]:
    return vars(goal) | {"after": [g.key for g in goal.after], "steps": [*map(_step, goal.items)]}


def _step(item: Item) -> dict[str, Any]:
    if isinstance(item, Kind):
        return {"title": item.title(), "choices": [StepParams.of(item)]}
    if isinstance(item, Question):
        return {"title": item.asks, "choices": [StepParams.of(each.step) for each in item.answers]}
    return {"title": item.why, "choices": []}


class PlanStepSerializer(serializers.ModelSerializer[PlanStep]):
    state = serializers.CharField(help_text="`later`, `done`, or the plan's own state.")

    class Meta:
        model = PlanStep
        fields = read_only_fields = ("number", "state", "decision", "started_at", "finished_at")


class PlanSerializer(serializers.ModelSerializer[PlanRun]):
    id = serializers.UUIDField(source="pk", help_text="That of its `run-plan` decision.")
    state = serializers.CharField(help_text=f"One of {', '.join(PlanRun.State.values)}.")
    steps = PlanStepSerializer(many=True)

    class Meta:
        model = PlanRun
        fields = read_only_fields = ("id", "state", "note", "started_at", "finished_at", "steps")


class PlanViewSet(RolesOnly[PlanRun], ReadOnlyViewSet[PlanRun]):
    """The plans that were approved, newest first."""

    queryset = PlanRun.objects.prefetch_related("steps").order_by("-started_at")
    serializer_class = PlanSerializer
    lookup_field, lookup_url_kwarg = "pk", "id"

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, **kwargs: Any) -> Response:
        """Starts no further step. What is applied stays."""
        run = self.get_object()
        runs.cancel(run, actor=self.actor)
        return Response(PlanSerializer(run).data)
