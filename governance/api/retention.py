"""Runs of retention, which expire snapshots by each table's policy."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import ReadOnlyViewSet, RolesOnly
from governance.maintenance.retention_runs import request_run
from governance.models import RetentionRun


class RetentionRunSerializer(serializers.ModelSerializer[RetentionRun]):
    class Meta:
        model = RetentionRun
        fields = read_only_fields = (
            *("id", "state", "requested_at", "started_at", "finished_at"),
            *("figures", "left_alone", "error"),
        )


class RetentionRunViewSet(RolesOnly[RetentionRun], ReadOnlyViewSet[RetentionRun]):
    """Runs of retention, newest first. They span tenants, so only a role sees them."""

    queryset = RetentionRun.objects.order_by("-requested_at")
    serializer_class = RetentionRunSerializer

    @extend_schema(request=None, responses={202: RetentionRunSerializer})
    def create(self, request: Request) -> Response:
        """Queues a run over every table. Poll it until its state is complete, partial or failed."""
        return self.created(request_run(actor=self.actor), status=202)
