"""Where the migration stands: phases and ports."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import Resource
from governance.api.decisions import GuardField
from governance.door import facts, routing
from governance.models import Installation, Port, ReadFlag
from governance.rollout.set_phase import standings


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
        """The current phase, and the live guards of those ahead."""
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


class PortSerializer(serializers.ModelSerializer[Port]):
    mode = serializers.SerializerMethodField()
    authority = serializers.SerializerMethodField()

    class Meta:
        model = Port
        fields = read_only_fields = (
            "name",
            "description",
            "strict",
            "mode",
            "authority",
            "column_share",
        )

    def get_mode(self, port: Port) -> str:
        if "flags" not in self.context:
            self.context["flags"] = facts.flags(ReadFlag)
        return routing.mode_of(self.context["flags"], None, port.name)[0]

    def get_authority(self, port: Port) -> str:
        """`column` once the port is wholly under it."""
        return routing.Authority.COLUMN if port.column_share == 100 else routing.Authority.FLAGS


class Ports(ListModelMixin, RetrieveModelMixin, Resource[Port]):
    """The application's consumers of rows."""

    queryset = Port.objects.order_by("name")
    serializer_class = PortSerializer
    lookup_field = "name"
    lookup_value_converter = "str"
