"""Runs of retention, which expire snapshots by each table's policy."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import Resource
from governance.maintenance.retention_runs import request_run
from governance.models import RetentionRun


class RetentionRunSerializer(serializers.ModelSerializer[RetentionRun]):
    class Meta:
        model = RetentionRun
        fields = read_only_fields = (
            *("id", "state", "requested_at", "started_at", "finished_at"),
            *("figures", "left_alone", "error"),
        )


class RetentionRuns(ListModelMixin, RetrieveModelMixin, Resource[RetentionRun]):
    """Runs of retention, newest first. They span tenants, so only a role sees them."""

    queryset = RetentionRun.objects.none()
    serializer_class = RetentionRunSerializer

    def get_queryset(self) -> QuerySet[RetentionRun]:
        runs = RetentionRun.objects.order_by("-requested_at")
        return runs if self.actor.role else runs.none()

    @extend_schema(request=None, responses={202: RetentionRunSerializer})
    def create(self, request: Request) -> Response:
        """Queues a run over every table. Poll it until its state is complete, partial or failed."""
        run = request_run(actor=self.actor)
        headers = {"Location": f"{request.path}/{run.id}"}
        return Response(RetentionRunSerializer(run).data, 202, headers=headers)
