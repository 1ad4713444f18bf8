"""The storage keys that services have reported."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.mixins import DestroyModelMixin, ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import Input, Resource
from governance.census.key_reports import report_key, withdraw_report
from governance.models import ReportedKey


class KeySerializer(serializers.ModelSerializer[ReportedKey]):
    class Meta:
        model = ReportedKey
        fields = read_only_fields = (
            "id",
            "service",
            "fingerprint",
            "scope",
            "works",
            "reported_at",
        )


class KeyReportInput(Input):
    service = serializers.RegexField(r"^[^\x00-\x1f\x7f]+$", max_length=200)
    # So strict that a secret sent by mistake is refused, and never stored.
    fingerprint = serializers.RegexField(
        r"^[0-9a-f]{16}$", help_text="The first 16 hex digits of the SHA-256 of the access key id."
    )
    scope = serializers.ChoiceField(ReportedKey.Scope.choices)
    works = serializers.BooleanField()


class Keys(ListModelMixin, RetrieveModelMixin, DestroyModelMixin, Resource[ReportedKey]):
    """Each service's latest report. A role sees all, a service its own; an owner withdraws one."""

    queryset = ReportedKey.objects.none()
    serializer_class = KeySerializer

    def get_queryset(self) -> QuerySet[ReportedKey]:
        keys = ReportedKey.objects.order_by("service")
        return keys if self.actor.role else keys.filter(service=self.actor.name)

    @extend_schema(request=KeyReportInput, responses={201: KeySerializer})
    def create(self, request: Request) -> Response:
        """What `carbon keys report` sends. The next census takes it into account."""
        key = report_key(**KeyReportInput.read(request.data), actor=self.actor)
        return Response(KeySerializer(key).data, 201)

    def perform_destroy(self, instance: ReportedKey) -> None:
        withdraw_report(instance, actor=self.actor)
