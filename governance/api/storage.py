"""What the bucket holds, now and over time."""

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet, UUIDFilter
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin

from governance.access.privileges import visible_datasets
from governance.api.base import Resource
from governance.instants import InstantFilter
from governance.models import Census, Principal, Usage


class UsageSerializer(serializers.ModelSerializer[Usage]):
    at = serializers.DateTimeField(source="census.finished_at")
    workspace = serializers.CharField(source="workspace.slug", allow_null=True)
    object = serializers.UUIDField(source="dataset_id", allow_null=True)
    mean_file_bytes = serializers.IntegerField(allow_null=True)

    class Meta:
        model = Usage
        fields = (
            *("census", "at", "level", "key", "name", "prefix", "workspace", "object"),
            *("total_objects", "total_bytes", "data_objects", "data_bytes"),
            *("metadata_objects", "metadata_bytes", "orphan_objects", "orphan_bytes"),
            *("tables", "manifests", "snapshots", "scan_files", "scan_bytes"),
            *("mean_file_bytes", "target_file_bytes"),
        )


class UsageFilter(FilterSet):
    census = UUIDFilter()
    level = ChoiceFilter(choices=Usage.Level.choices)
    key = CharFilter()
    prefix = CharFilter()
    workspace = CharFilter("workspace__slug")
    object = UUIDFilter("dataset")
    since = InstantFilter("census__finished_at", "gte")


class Storage(ListModelMixin, Resource[Usage]):
    """Largest first, from the named census or the latest that could list the bucket."""

    queryset = Usage.objects.none()
    serializer_class = UsageSerializer
    filterset_class = UsageFilter

    def get_queryset(self) -> QuerySet[Usage]:
        usage = _visible(self.actor).order_by("-total_bytes", "id")
        if self.request.query_params.get("census"):
            return usage
        listed = Census.objects.measured().filter(usage__level=Usage.Level.BUCKET)
        return usage.filter(census=listed.first())


class StorageHistory(ListModelMixin, Resource[Usage]):
    """The same figures from every census that is kept, newest first."""

    queryset = Usage.objects.none()
    serializer_class = UsageSerializer
    filterset_class = UsageFilter

    def get_queryset(self) -> QuerySet[Usage]:
        return _visible(self.actor).order_by("-census__finished_at", "id")


def _visible(actor: Principal) -> QuerySet[Usage]:
    """A sum takes in tables that the caller may not describe, so only a role sees sums."""
    usage = Usage.objects.filter(census__finished_at__isnull=False)
    usage = usage.select_related("census", "workspace")
    usage = usage.defer("census__counts", "census__seen", "census__figures", "census__unknowns")
    return usage if actor.role else usage.filter(dataset__in=visible_datasets(actor))
