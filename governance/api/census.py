"""Censuses and what they report: findings, storage figures, and the keys that services hold."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet, UUIDFilter
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import DestroyModelMixin, ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import visible_datasets, visible_findings
from governance.api.base import BaseViewSet, Input, ReadOnlyViewSet, RolesOnly
from governance.census import findings
from governance.census.acceptances import fingerprint_of
from governance.census.changes import diff
from governance.census.checks import CHECKS
from governance.census.key_reports import report_key, withdraw_report
from governance.census.runs import request_census
from governance.instants import InstantFilter
from governance.models import Census, Finding, ReportedKey, Severity, Usage
from governance.refusals import NotFound


class CensusSerializer(serializers.ModelSerializer[Census]):
    class Meta:
        model = Census
        fields = read_only_fields = (
            *("id", "state", "trigger", "requested_at", "started_at", "finished_at"),
            "lists_bucket",
            *("step", "steps_done", "steps", "counts", "seen", "figures", "unknowns", "error"),
        )


class FindingSerializer(serializers.ModelSerializer[Finding]):
    workspace = serializers.CharField(source="workspace.slug", allow_null=True)
    object = serializers.CharField(source="dataset_id", allow_null=True)
    remedy = serializers.SerializerMethodField()
    fingerprint = serializers.SerializerMethodField()
    accepted_by = serializers.CharField(source="accepted_by.name", allow_null=True)

    class Meta:
        model = Finding
        fields = read_only_fields = (
            *("id", "kind", "severity", "state", "subject", "workspace", "object", "summary"),
            *("evidence", "remedy", "first_seen", "last_seen", "closed_at", "reopened"),
            *("accepted_by", "accepted_reason", "accepted_until", "fingerprint"),
        )

    def get_remedy(self, finding: Finding) -> str:
        return CHECKS[finding.kind].remedy

    def get_fingerprint(self, finding: Finding) -> str:
        return fingerprint_of(finding)


class UsageSerializer(serializers.ModelSerializer[Usage]):
    at = serializers.DateTimeField(source="census.finished_at")
    workspace = serializers.CharField(source="workspace.slug", allow_null=True)
    object = serializers.UUIDField(source="dataset_id", allow_null=True)
    current_bytes = serializers.IntegerField()
    mean_file_bytes = serializers.IntegerField(allow_null=True)

    class Meta:
        model = Usage
        fields = (
            *("census", "at", "level", "key", "name", "prefix", "workspace", "object"),
            *("total_objects", "total_bytes", "data_objects", "data_bytes"),
            *("metadata_objects", "metadata_bytes", "orphan_objects", "orphan_bytes"),
            *("former_objects", "former_bytes", "current_bytes"),
            *("tables", "manifests", "snapshots", "scan_files", "scan_bytes"),
            *("mean_file_bytes", "target_file_bytes"),
        )


class CountChangeSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField()
    before = serializers.IntegerField(allow_null=True)
    after = serializers.IntegerField(allow_null=True)


class UsageChangeSerializer(serializers.Serializer[Any]):
    before = UsageSerializer(allow_null=True)
    after = UsageSerializer(allow_null=True)
    growth = serializers.DictField(child=serializers.IntegerField())


class DifferenceSerializer(serializers.Serializer[Any]):
    older = serializers.UUIDField(source="older.id")
    newer = serializers.UUIDField(source="newer.id")
    opened = FindingSerializer(many=True)
    closed = FindingSerializer(many=True)
    counts = CountChangeSerializer(many=True)
    storage = UsageChangeSerializer(many=True, allow_null=True)


class SinceInput(Input):
    since = serializers.UUIDField(required=False)


class CensusViewSet(RolesOnly[Census], ReadOnlyViewSet[Census]):
    """Censuses, newest first. They span tenants, so only a role sees them."""

    queryset = Census.objects.order_by("-requested_at")
    serializer_class = CensusSerializer

    @extend_schema(request=None, responses={202: CensusSerializer})
    def create(self, request: Request) -> Response:
        """Queues a census. Poll it until its state is complete, partial or failed."""
        return self.created(request_census(actor=self.actor), status=202)

    @extend_schema(
        parameters=[OpenApiParameter("since", UUID, description="By default, the one before.")],
        responses=DifferenceSerializer,
    )
    @action(detail=True)
    def changes(self, request: Request, **kwargs: Any) -> Response:
        """What changed since an older census, in findings and in storage."""
        newer, measured = self.get_object(), Census.objects.measured()
        if since := SinceInput.read(request.query_params.dict()).get("since"):
            older = measured.filter(id=since).first()
        else:
            older = measured.filter(requested_at__lt=newer.requested_at).first()
        if older is None:
            raise NotFound("There is no such complete or partial census to compare this one with.")
        return Response(DifferenceSerializer(diff(older, newer)).data)


class FindingFilter(FilterSet):
    kind = ChoiceFilter(choices=[(kind, kind) for kind in CHECKS])
    state = ChoiceFilter(choices=Finding.State.choices)
    severity = ChoiceFilter(choices=Severity.choices)
    workspace = CharFilter("workspace__slug")
    object = UUIDFilter("dataset")


class AcceptanceInput(Input):
    reason = serializers.CharField(max_length=10_000)
    until = serializers.DateTimeField()
    fingerprint = serializers.CharField(
        required=False, help_text="The finding's, as you read it. Refused if it has changed since."
    )


class FindingViewSet(ReadOnlyViewSet[Finding]):
    """What censuses have found, worst first."""

    queryset = Finding.objects.none()
    serializer_class = FindingSerializer
    filterset_class = FindingFilter

    def get_queryset(self) -> QuerySet[Finding]:
        return visible_findings(self.actor).select_related("workspace", "accepted_by").worst_first()

    @extend_schema(request=AcceptanceInput)
    @action(detail=True, methods=["post"])
    def accept(self, request: Request, **kwargs: Any) -> Response:
        """Accepts a finding until a date, or until it grows. Guards still count it."""
        finding = self.get_object()
        findings.accept(finding, **AcceptanceInput.read(request.data), actor=self.actor)
        return Response(FindingSerializer(finding).data)


class UsageFilter(FilterSet):
    census = UUIDFilter()
    level = ChoiceFilter(choices=Usage.Level.choices)
    key = CharFilter()
    prefix = CharFilter()
    workspace = CharFilter("workspace__slug")
    object = UUIDFilter("dataset")
    since = InstantFilter("census__finished_at", "gte")


class StorageHistoryViewSet(ListModelMixin, BaseViewSet[Usage]):
    """The same figures from every census that is kept, newest first."""

    queryset = Usage.objects.none()
    serializer_class = UsageSerializer
    filterset_class = UsageFilter

    def get_queryset(self) -> QuerySet[Usage]:
        usage = Usage.objects.filter(census__finished_at__isnull=False)
        usage = usage.select_related("census", "workspace").order_by("-census__finished_at", "id")
        usage = usage.defer("census__counts", "census__seen", "census__figures", "census__unknowns")
        # A sum takes in tables that the caller may not describe, so only a role sees sums.
        return usage if self.actor.role else usage.filter(dataset__in=visible_datasets(self.actor))


class StorageViewSet(StorageHistoryViewSet):
    """Largest first, from the named census or the latest that could list the bucket."""

    def get_queryset(self) -> QuerySet[Usage]:
        usage = super().get_queryset().order_by("-total_bytes", "id")
        if self.request.query_params.get("census"):
            return usage
        return usage.filter(census=Census.objects.listings().first())


class KeySerializer(serializers.ModelSerializer[ReportedKey]):
    class Meta:
        model = ReportedKey
        fields = ("id", "service", "fingerprint", "scope", "works", "reported_at")
        read_only_fields = fields


class KeyReportInput(Input):
    service = serializers.RegexField(r"^[^\x00-\x1f\x7f]+$", max_length=200)
    # So strict that a secret sent by mistake is refused, and never stored.
    fingerprint = serializers.RegexField(
        r"^[0-9a-f]{16}$", help_text="The first 16 hex digits of the SHA-256 of the access key id."
    )
    scope = serializers.ChoiceField(ReportedKey.Scope.choices)
    works = serializers.BooleanField()


class KeyViewSet(DestroyModelMixin, ReadOnlyViewSet[ReportedKey]):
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
