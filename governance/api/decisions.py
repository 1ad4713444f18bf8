"""Decisions: proposing, approving, rejecting, cancelling and undoing them."""

from functools import partial
from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import require_operator
from governance.api.base import Input, ReadOnlyViewSet, RolesOnly
from governance.decisions import bound_readers, guard_runs, proposals
from governance.decisions.kind import KINDS, parse
from governance.decisions.plan import Guard, Preview
from governance.models import Comment, Decision
from governance.refusals import Invalid


@extend_schema_field(Guard)  # type: ignore[arg-type]
class GuardField(serializers.JSONField):
    pass


@extend_schema_field(Preview)  # type: ignore[arg-type]
class PreviewField(serializers.JSONField):
    pass


class CommentSerializer(serializers.ModelSerializer[Comment]):
    author = serializers.CharField(source="author.name")

    class Meta:
        model = Comment
        fields = read_only_fields = ("id", "author", "text", "at")


class DecisionSerializer(serializers.ModelSerializer[Decision]):
    guards = serializers.ListField(child=GuardField())
    preview = PreviewField()
    proposer = serializers.CharField(source="proposer.name")
    decider = serializers.CharField(source="decider.name", allow_null=True)
    waiver = serializers.ChoiceField(Decision.Waiver.choices, allow_blank=True, read_only=True)
    comments = CommentSerializer(many=True)
    withheld = serializers.BooleanField(
        source="is_withheld",
        read_only=True,
        help_text="A policy binds the caller on its table, so all that tells of rows is left out.",
    )

    class Meta:
        model = Decision
        fields = read_only_fields = (
            *("id", "kind", "params", "title", "reason", "state", "guards", "preview"),
            *("proposer", "proposed_at", "decider", "decided_at", "waiver", "scheduled_for"),
            *("applied_at", "note", "outcome", "undoes", "comments", "withheld"),
        )

    def to_representation(self, instance: Decision) -> dict[str, Any]:
        reader = self.context["view"].actor
        return super().to_representation(bound_readers.shown_to(reader, instance))


class ReasonInput(Input):
    reason = serializers.CharField()


class ProposalInput(ReasonInput):
    kind = serializers.CharField(help_text=f"One of {', '.join(sorted(KINDS))}.")
    params = serializers.DictField(default=dict)


class NoteInput(Input):
    reason = serializers.CharField(
        default="", allow_blank=True, max_length=proposals.MAX_TEXT_LENGTH
    )


class ApprovalInput(Input):
    at = serializers.DateTimeField(
        default=None, allow_null=True, help_text="Apply it then, not now."
    )


class CommentInput(Input):
    text = serializers.CharField()


class DecisionViewSet(RolesOnly[Decision], ReadOnlyViewSet[Decision]):
    """Decisions, newest first. They span tenants, so only a role sees them."""

    queryset = (
        Decision.objects.select_related("proposer", "decider")
        .prefetch_related("comments__author")
        .order_by("-proposed_at")
    )
    serializer_class = DecisionSerializer
    filterset_fields = ("kind", "state")

    @extend_schema(request=ProposalInput, responses={201: DecisionSerializer})
    def create(self, request: Request) -> Response:
        """Files a proposal, with its guards' results and its preview."""
        require_operator(self.actor, "propose a decision")
        asked = ProposalInput.read(request.data)
        kind = parse(asked["kind"], asked["params"])
        for name in ("findings", "tables"):  # A program's empty selection must not choose all.
            if asked["params"].get(name) == []:
                why = "The list is empty. Name at least one, or leave it out to choose all."
                raise Invalid(why, field=f"params.{name}")
        plan = partial(guard_runs.plan_for, actor=self.actor)
        filed = proposals.propose(kind, asked["reason"], plan=plan, actor=self.actor)
        return self._show(filed, 201)

    @extend_schema(request=ApprovalInput)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, **kwargs: Any) -> Response:
        """Runs the guards afresh, and applies it. If its target is busy, it is `scheduled`."""
        at = ApprovalInput.read(request.data)["at"]
        return self._show(guard_runs.approve(self.get_object(), at=at, actor=self.actor))

    @extend_schema(request=NoteInput)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, **kwargs: Any) -> Response:
        """Ends a pending decision."""
        note = NoteInput.read(request.data)["reason"]
        return self._show(proposals.reject(self.get_object(), note, actor=self.actor))

    @extend_schema(request=NoteInput)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, **kwargs: Any) -> Response:
        """Withdraws a pending or scheduled decision."""
        note = NoteInput.read(request.data)["reason"]
        return self._show(proposals.cancel(self.get_object(), note, actor=self.actor))

    @extend_schema(request=ReasonInput, responses={201: DecisionSerializer})
    @action(detail=True, methods=["post"])
    def undo(self, request: Request, **kwargs: Any) -> Response:
        """Proposes the decision that takes this one back."""
        reason = ReasonInput.read(request.data)["reason"]
        plan = partial(guard_runs.plan_for, actor=self.actor)
        filed = proposals.propose_undo(self.get_object(), reason, plan=plan, actor=self.actor)
        return self._show(filed, 201)

    @extend_schema(request=CommentInput, responses={201: CommentSerializer})
    @action(detail=True, methods=["post"])
    def comments(self, request: Request, **kwargs: Any) -> Response:
        """Adds a comment."""
        text = CommentInput.read(request.data)["text"]
        comment = proposals.comment(self.get_object(), text, actor=self.actor)
        return Response(CommentSerializer(comment).data, 201)

    def _show(self, decision: Decision, status: int = 200) -> Response:
        return Response(self.get_serializer(decision).data, status)
