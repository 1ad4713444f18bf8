"""Where the migration stands: its phases, and whether the old tables can go."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import require_role
from governance.api.base import Resource
from governance.api.decisions import GuardField
from governance.models import Installation
from governance.rollout.kinds.set_phase import standings
from governance.rollout.retirement import check_retirement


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


class Phases(Resource[Installation]):
    pagination_class = None
    filter_backends = []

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
            for standing in standings(with_guards=bool(self.actor.role))
        ]
        return Response({"current": Installation.current_phase(), "phases": phases})


@extend_schema_serializer(many=False)
class RetirementSerializer(serializers.Serializer[Any]):
    ready = serializers.BooleanField()
    guards = serializers.ListField(child=GuardField())
    sql = serializers.CharField(allow_null=True, help_text="For an owner to run, once ready.")


class Retirement(Resource[Installation]):
    pagination_class = None
    filter_backends = []

    @extend_schema(responses=RetirementSerializer)
    def list(self, request: Request) -> Response:
        """Whether the tables that served PostgreSQL datasets can be emptied."""
        require_role(self.actor, "check the retirement")
        retirement = check_retirement()
        guards = [guard.model_dump() for guard in retirement.guards]
        return Response({"ready": retirement.ready, "guards": guards, "sql": retirement.sql})
