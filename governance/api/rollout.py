"""Where the migration stands: phases, ports with their canaries and replays, and retirement."""

from typing import Any
from uuid import UUID

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import require_role
from governance.api.base import ReadOnlyViewSet, SummaryViewSet
from governance.api.decisions import GuardField
from governance.models import Canary, Installation, Port, Replay
from governance.rollout.kinds.set_phase import standings
from governance.rollout.port_status import port_statuses
from governance.rollout.replays import request_replay
from governance.rollout.retirement import check_retirement


class CanarySerializer(serializers.ModelSerializer[Canary]):
    class Meta:
        model = Canary
        fields = ("id", "moves", "steps", "share", "state", "verdict", "because", "stepped_at")


class PortSerializer(serializers.Serializer[Any]):
    """Any caller sees how a port routes. Its evidence spans tenants, so only a role sees that."""

    name = serializers.CharField(source="port.name")
    description = serializers.CharField(source="port.description")
    strict = serializers.BooleanField(source="port.strict")
    mode = serializers.CharField()
    authority = serializers.CharField(help_text="`column` once the port is wholly under it.")
    column_share = serializers.IntegerField(source="port.column_share")


class PortEvidenceSerializer(PortSerializer):
    samples = serializers.IntegerField(required=False, help_text="In the last day, like the rest.")
    mismatches = serializers.IntegerField(required=False)
    discrepancies = serializers.IntegerField(required=False)
    errors = serializers.IntegerField(required=False)  # type: ignore[assignment]
    postgres_ms = serializers.FloatField(required=False, allow_null=True)
    iceberg_ms = serializers.FloatField(required=False, allow_null=True)
    canary = CanarySerializer(required=False, allow_null=True)


class ReplaySerializer(serializers.ModelSerializer[Replay]):
    class Meta:
        model = Replay
        fields = (
            *("id", "port", "state", "planned", "reads", "errors"),
            *("requested_at", "finished_at"),
        )


@extend_schema(responses=PortEvidenceSerializer)
class PortViewSet(ReadOnlyViewSet[Port]):
    """The application's consumers of rows. They are added and changed by decisions."""

    queryset = Port.objects.order_by("name")
    lookup_field = "name"
    lookup_value_converter = "str"

    def get_serializer(self, *shown: Any, many: bool = False, **kwargs: Any) -> PortSerializer:
        if not shown:
            return PortEvidenceSerializer()
        serializer = PortEvidenceSerializer if self.actor.role else PortSerializer
        statuses = port_statuses(shown[0] if many else list(shown))
        return serializer(statuses if many else statuses[0], many=many)

    @extend_schema(request=None, responses={202: ReplaySerializer})
    @action(detail=True, methods=["post"])
    def replays(self, request: Request, name: str) -> Response:
        """Queues real reads of the port's datasets, for evidence where traffic is thin."""
        replay = request_replay(self.get_object(), actor=self.actor)
        headers = {"Location": f"{request.path}/{replay.id}"}
        return Response(ReplaySerializer(replay).data, 202, headers=headers)

    @extend_schema(responses=ReplaySerializer)
    @action(detail=True, url_path="replays/<uuid:replay_id>")
    def replay(self, request: Request, name: str, replay_id: UUID) -> Response:
        """Poll it until its state is complete, partial or failed."""
        require_role(self.actor, "see a replay")
        return Response(ReplaySerializer(get_object_or_404(Replay, port=name, id=replay_id)).data)


class PhaseSerializer(serializers.Serializer[Any]):
    phase = serializers.CharField()
    title = serializers.CharField()
    summary = serializers.CharField()
    state = serializers.ChoiceField(["done", "current", "next", "later"])
    guards = serializers.ListField(child=GuardField(), help_text="Of phases ahead; for roles only.")


@extend_schema_serializer(many=False)
class PhasesSerializer(serializers.Serializer[Any]):
    current = serializers.CharField()
    phases = PhaseSerializer(many=True)


class PhaseViewSet(SummaryViewSet):
    @extend_schema(responses=PhasesSerializer)
    def list(self, request: Request) -> Response:
        """The current phase, and the guards of those ahead: live, unless one has `as_of`."""
        phases = [
            {
                "phase": standing.stage.phase,
                "title": standing.stage.title,
                "summary": standing.stage.summary,
                "state": standing.state,
                "guards": [guard.model_dump() for guard in standing.guards],
            }
            for standing in standings(
                with_guards=bool(self.actor.role), may_scan=self.actor.is_operator
            )
        ]
        return Response({"current": Installation.current_phase(), "phases": phases})


@extend_schema_serializer(many=False)
class RetirementSerializer(serializers.Serializer[Any]):
    ready = serializers.BooleanField()
    guards = serializers.ListField(child=GuardField())
    sql = serializers.CharField(allow_null=True, help_text="For an owner to run, once ready.")


class RetirementViewSet(SummaryViewSet):
    @extend_schema(responses=RetirementSerializer)
    def list(self, request: Request) -> Response:
        """Whether the tables that served PostgreSQL datasets can be emptied."""
        require_role(self.actor, "check the retirement")
        retirement = check_retirement()
        guards = [guard.model_dump() for guard in retirement.guards]
        return Response({"ready": retirement.ready, "guards": guards, "sql": retirement.sql})
