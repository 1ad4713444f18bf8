"""Governed objects: their birth, their description, and their rows."""

from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import visible_datasets
from governance.api.births import BirthInput, ColumnInput, new_object
from governance.api.credentials import CredentialRoutes
from governance.api.drops import DropRoutes
from governance.api.lineage import LineageRoutes
from governance.api.rows import RowRoutes
from governance.datasets.lineage.ancestors import nameable_ancestors
from governance.gate.births import create_object
from governance.gate.metadata import reserved_paths, without_paths
from governance.models import Dataset, Substrate, Tier

# What an application kept there before Carbon was not written for everyone who may describe it.
GATE_ONLY = "Null for an object that was not born through the gate."


class ProvenanceSerializer(serializers.Serializer[Any]):
    producer = serializers.CharField()
    sources = serializers.ListField(child=serializers.UUIDField())
    upstream = serializers.ListField(child=serializers.UUIDField())


class ObjectSerializer(serializers.ModelSerializer[Dataset]):
    workspace = serializers.CharField(source="project.workspace.slug")
    catalog = serializers.CharField(source="schema.catalog.name", allow_null=True)
    schema = serializers.CharField(source="schema.name", allow_null=True)
    project_id = serializers.UUIDField()
    file_id = serializers.UUIDField(allow_null=True)
    location = serializers.CharField(source="binding.location", allow_null=True)
    columns = serializers.SerializerMethodField()
    identity = serializers.SerializerMethodField()
    provenance = serializers.SerializerMethodField()
    description = serializers.SerializerMethodField()
    created_by = serializers.SerializerMethodField()
    metadata = serializers.SerializerMethodField(help_text=GATE_ONLY)
    satellite_metadata = serializers.SerializerMethodField(help_text=GATE_ONLY)

    class Meta:
        model = Dataset
        fields = read_only_fields = (
            *("id", "workspace", "catalog", "schema", "name", "kind", "storage_backend", "tier"),
            *("project_id", "file_id", "location", "columns", "identity", "view_definition"),
            *("provenance", "row_count", "size_bytes", "created_at"),
            *("description", "created_by", "metadata", "satellite_metadata"),
        )

    def get_description(self, dataset: Dataset) -> str | None:
        return dataset.birth.description or None if hasattr(dataset, "birth") else None

    def get_created_by(self, dataset: Dataset) -> str | None:
        return dataset.birth.created_by or None if hasattr(dataset, "birth") else None

    def get_metadata(self, dataset: Dataset) -> dict[str, Any] | None:
        if hasattr(dataset, "birth"):
            return without_paths(dataset.metadata, self._reserved)
        return None

    def get_satellite_metadata(self, dataset: Dataset) -> dict[str, Any] | None:
        if hasattr(dataset, "birth") and dataset.file:
            return without_paths(dataset.file.metadata, self._reserved)
        return None

    @cached_property
    def _reserved(self) -> list[list[str]]:
        return reserved_paths()

    @extend_schema_field(ColumnInput(many=True, allow_null=True))
    def get_columns(self, dataset: Dataset) -> Any:
        return (dataset.shape or {}).get("columns")

    def get_identity(self, dataset: Dataset) -> list[str]:
        return list((dataset.shape or {}).get("identity", []))

    @extend_schema_field(ProvenanceSerializer(allow_null=True))
    def get_provenance(self, dataset: Dataset) -> dict[str, Any] | None:
        if (provenance := dataset.provenance) is None:
            return None
        nameable = self.context["nameable"].get(dataset.id, ())
        return {
            "producer": provenance.producer,
            "sources": [each for each in provenance.sources if each in nameable],
            "upstream": [each for each in provenance.upstream if each in nameable],
        }


class ObjectFilter(FilterSet):
    workspace = CharFilter("project__workspace__slug")
    catalog = CharFilter("schema__catalog__name")
    schema = CharFilter("schema__name")
    name = CharFilter()
    kind = ChoiceFilter(choices=Dataset.Kind.choices)
    storage_backend = ChoiceFilter(choices=Substrate.choices)
    tier = ChoiceFilter(choices=Tier.choices)


class Objects(
    ListModelMixin, RetrieveModelMixin, CredentialRoutes, DropRoutes, LineageRoutes, RowRoutes
):
    """Tables, views and volumes."""

    queryset = Dataset.objects.none()
    serializer_class = ObjectSerializer
    filterset_class = ObjectFilter

    def get_queryset(self) -> QuerySet[Dataset]:
        datasets = visible_datasets(self.actor).with_related().select_related("file", "birth")
        return datasets.order_by("name", "id")

    def get_serializer(self, *shown: Any, many: bool = False, **kwargs: Any) -> ObjectSerializer:
        datasets = shown[0] if many else shown
        nameable = nameable_ancestors(datasets, actor=self.actor) if datasets else {}
        return ObjectSerializer(*shown, many=many, context={"nameable": nameable})

    @extend_schema(request=BirthInput, responses={201: ObjectSerializer})
    def create(self, request: Request) -> Response:
        """The gate: creates a table, view or volume, whole or not at all."""
        dataset = create_object(new_object(request.data), actor=self.actor)
        headers = {"Location": f"{request.path}/{dataset.id}"}
        return Response(self.get_serializer(dataset).data, 201, headers=headers)
