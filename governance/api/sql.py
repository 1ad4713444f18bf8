"""The SQL gateway over REST: statements, their history, and comparisons of engines."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BaseViewSet, Input, ReadOnlyViewSet
from governance.api.idempotency import SECRET
from governance.models import Equivalence, Query
from governance.sql import equivalence, gateway, history
from governance.sql.gateway import QueryRequest


def _optional(help_text: str) -> serializers.CharField:
    return serializers.CharField(required=False, allow_null=True, help_text=help_text)


class StatementInput(Input):
    workspace = serializers.CharField()
    sql = serializers.CharField(help_text="One statement, in DuckDB's dialect.")
    catalog = _optional("For names that give none. Else the workspace's default.")
    schema = _optional("For names that give none. Else the catalog's default.")
    port = _optional("Routes every table as this port does.")
    id = serializers.UUIDField(required=False, help_text="Choose one, to cancel the query by it.")


class SqlInput(StatementInput):
    engine = _optional("This one and no other. Else the tables' own engine.")
    limit = serializers.IntegerField(required=False, help_text="Rows; 10,000 unless given.")


class EquivalenceInput(StatementInput):
    candidate = serializers.CharField(help_text="The engine to hold against the control.")


class ResultColumnSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    type = serializers.JSONField(allow_null=True, help_text="Iceberg's.")


class ReadTableSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField(source="handle.dataset.id")
    name = serializers.CharField()
    served_from = serializers.CharField(allow_null=True)
    warning = serializers.CharField(allow_null=True)


class CreatedSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    name = serializers.CharField()
    kind = serializers.CharField()
    tier = serializers.CharField(allow_null=True)
    row_count = serializers.IntegerField(allow_null=True)


class SqlAnswerSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    columns = ResultColumnSerializer(source="result.columns", many=True)
    rows = serializers.SerializerMethodField()
    truncated = serializers.BooleanField(source="result.truncated")
    engine = serializers.CharField()
    tables = ReadTableSerializer(source="sources", many=True)
    warnings = serializers.ListField(child=serializers.CharField())
    created = CreatedSerializer(allow_null=True)

    def get_rows(self, answer: gateway.QueryAnswer) -> list[tuple[Any, ...]]:
        return answer.result.values()


class AuthoredSerializer(serializers.ModelSerializer[Any]):
    principal = serializers.CharField(source="principal.name")
    workspace = serializers.CharField(source="workspace.slug")
    sql = serializers.SerializerMethodField(help_text="For its author alone: it may quote data.")

    def get_sql(self, record: Query | Equivalence) -> str | None:
        return record.sql if record.principal_id == self.context["request"].user.id else None


class QuerySerializer(AuthoredSerializer):
    class Meta:
        model = Query
        exclude = ("deadline",)


class EquivalenceSerializer(AuthoredSerializer):
    class Meta:
        model = Equivalence
        fields = "__all__"


class SqlViewSet(BaseViewSet[Query]):
    @extend_schema(request=SqlInput, responses={200: SqlAnswerSerializer})
    def create(self, request: Request) -> Response:
        """Runs a query, CREATE TABLE AS or CREATE VIEW."""
        answer = gateway.run(QueryRequest(**SqlInput.read(request.data)), actor=self.actor)
        # Rows are not kept for an Idempotency-Key: a repeat is authorized and run afresh.
        return Response(SqlAnswerSerializer(answer).data, headers={} if answer.created else SECRET)


class QueryViewSet(ReadOnlyViewSet[Query]):
    """The last 30 days of statements, newest first, without their rows."""

    queryset = Query.objects.none()
    serializer_class = QuerySerializer
    filterset_fields = ("state", "engine")

    def get_queryset(self) -> QuerySet[Query]:
        return history.visible_queries(self.actor)

    @extend_schema(request=None, responses={202: QuerySerializer})
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """Stops it, whichever web process runs it."""
        return Response(self.get_serializer(history.cancel(id, actor=self.actor)).data, 202)


class EquivalenceViewSet(ReadOnlyViewSet[Equivalence]):
    """Queries that were run on two engines: the evidence for a `move-sql` decision."""

    queryset = Equivalence.objects.none()
    serializer_class = EquivalenceSerializer
    filterset_fields = ("verdict", "candidate")

    def get_queryset(self) -> QuerySet[Equivalence]:
        return equivalence.visible_equivalences(self.actor)

    @extend_schema(request=EquivalenceInput, responses={201: EquivalenceSerializer})
    def create(self, request: Request) -> Response:
        """Runs a query on the control and on a candidate, and compares types and rows."""
        asked = EquivalenceInput.read(request.data)
        candidate = asked.pop("candidate")
        return self.created(equivalence.compare(QueryRequest(**asked), candidate, actor=self.actor))
