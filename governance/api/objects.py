"""Tables, views and volumes: creating, describing, renaming, dropping and undropping them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.policies import hide_row_counts
from governance.access.privileges import describable_datasets, visible_dataset, visible_datasets
from governance.api.base import OPTIONAL, BaseViewSet, Input, ReadOnlyViewSet
from governance.api.compactions import CompactionActions
from governance.api.credentials import CredentialActions
from governance.api.descriptions import (
    OWNER,
    TEXT,
    ChangedColumnSerializer,
    ColumnChangeInput,
    DescribedSerializer,
    ObjectChangeInput,
    change_object,
    tagging_warnings,
    tags_field,
)
from governance.api.lineage import DependentsSerializer, LineageActions, NodeSerializer
from governance.api.policies import AccessActions
from governance.api.rows import RowActions
from governance.api.snapshots import SnapshotActions
from governance.datasets import search
from governance.datasets.columns import declared_columns
from governance.datasets.dependents import dependents
from governance.datasets.describing import describe_column
from governance.datasets.descriptions import MAX_OWNER_LENGTH, MAX_TEXT_LENGTH, described
from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.inherited_tags import NewTags
from governance.datasets.lineage import nameable_ancestors
from governance.datasets.placement import check_name
from governance.datasets.tags import clean_tags, tagged_datasets
from governance.gate.births import NewObject, reserved_paths
from governance.gate.layout import MIB, Layout, Retention
from governance.models import Dataset, Drop, Substrate, Tier
from governance.refusals import Invalid
from governance.sql.saving import create_checked
from storage.catalog import Json
from storage.errors import BadRequest
from storage.rows.shape import Shape

BY_NAME_OR_ID = "A name or an id. Left out, it is the workspace's default."
# What an application kept there before Carbon was not written for everyone who may describe it.
GATE_ONLY = "Null for an object that was not born through the gate."


class ColumnInput(Input):
    name = serializers.CharField(trim_whitespace=False)
    type = serializers.JSONField(help_text='An Iceberg type: "long", "decimal(9,2)", or an object.')
    required = serializers.BooleanField(required=False)  # type: ignore[assignment]
    doc = serializers.CharField(**OPTIONAL)
    description = serializers.CharField(help_text="The same as `doc`.", **OPTIONAL)
    tags = tags_field()


class ProvenanceInput(Input):
    producer = serializers.CharField(max_length=100)
    sources = serializers.ListField(child=serializers.UUIDField(), max_length=1000, default=list)


class LayoutInput(Input):
    target_file_bytes = serializers.IntegerField(required=False, min_value=MIB, max_value=2**34)
    row_group_bytes = serializers.IntegerField(required=False, min_value=MIB, max_value=2**30)


class RetentionInput(Input):
    snapshot_days = serializers.IntegerField(required=False, min_value=1, max_value=36500)
    snapshots_kept = serializers.IntegerField(required=False, min_value=1, max_value=10**6)


class BirthInput(Input):
    workspace = serializers.CharField(help_text="A slug or an id.")
    name = serializers.CharField(trim_whitespace=False)
    kind = serializers.ChoiceField(Dataset.Kind.values, required=False)
    storage_backend = serializers.ChoiceField(
        Substrate.values, help_text="For a table, iceberg (the default) or postgres.", **OPTIONAL
    )
    catalog = serializers.CharField(help_text=BY_NAME_OR_ID, **OPTIONAL)
    schema = serializers.CharField(help_text=BY_NAME_OR_ID, **OPTIONAL)
    project = serializers.CharField(help_text=BY_NAME_OR_ID, **OPTIONAL)
    parent = serializers.UUIDField(help_text="The satellite's folder.", **OPTIONAL)  # type: ignore[assignment]
    satellite = serializers.BooleanField(required=False)
    columns = serializers.ListSerializer[Any](child=ColumnInput(), **OPTIONAL)
    identity = serializers.ListField(child=serializers.CharField(), **OPTIONAL)
    view_definition = serializers.CharField(max_length=100_000, **OPTIONAL)
    tier = serializers.ChoiceField(Tier.values, **OPTIONAL)
    provenance = ProvenanceInput(**OPTIONAL)
    description = serializers.CharField(max_length=MAX_TEXT_LENGTH, **TEXT)
    owner = serializers.CharField(max_length=MAX_OWNER_LENGTH, help_text=OWNER, **TEXT)
    tags = tags_field()
    created_by = serializers.CharField(
        max_length=255, help_text="The application's own user. It grants nothing.", **TEXT
    )
    metadata = serializers.DictField(help_text="The application's own JSON.", **OPTIONAL)
    satellite_metadata = serializers.DictField(help_text="The same, for the satellite.", **OPTIONAL)
    layout = LayoutInput(**OPTIONAL)
    retention = RetentionInput(**OPTIONAL)


def _new_object(body: Any) -> NewObject:
    asked = {name: value for name, value in BirthInput.read(body).items() if value is not None}
    provenance = asked.pop("provenance", {})
    columns, tags = asked.pop("columns", []), {}
    for column in columns:
        tags[column["name"]] = clean_tags(column.pop("tags", None) or ())
        if description := column.pop("description", None):
            column["doc"] = description
    return NewObject(
        shape=_shape(columns, asked.pop("identity", [])),
        tags=NewTags(clean_tags(asked.pop("tags", ())), tags),
        producer=provenance.get("producer"),
        sources=tuple(provenance.get("sources", ())),
        layout=Layout(**asked.pop("layout", {})),
        retention=Retention(**asked.pop("retention", {})),
        **asked,
    )


def _shape(columns: list[dict[str, Any]], identity: list[str]) -> Shape | None:
    try:
        return Shape.parse(columns, identity) if columns or identity else None
    except BadRequest as error:
        field = "identity" if str(error).startswith("The identity") else "columns"
        raise Invalid(str(error), field=field) from None


class ProvenanceSerializer(serializers.Serializer[Any]):
    producer = serializers.CharField()
    sources = serializers.ListField(child=serializers.UUIDField())
    upstream = serializers.ListField(child=serializers.UUIDField())


class ObjectSerializer(DescribedSerializer, serializers.ModelSerializer[Dataset]):
    workspace = serializers.CharField(source="project.workspace.slug")
    catalog = serializers.CharField(source="schema.catalog.name", allow_null=True)
    schema = serializers.CharField(source="schema.name", allow_null=True)
    project_id = serializers.UUIDField()
    file_id = serializers.UUIDField(allow_null=True)
    location = serializers.CharField(source="binding.location", allow_null=True)
    columns = serializers.SerializerMethodField()
    identity = serializers.SerializerMethodField()
    provenance = serializers.SerializerMethodField()
    created_by = serializers.SerializerMethodField()
    metadata = serializers.SerializerMethodField(help_text=GATE_ONLY)
    satellite_metadata = serializers.SerializerMethodField(help_text=GATE_ONLY)

    class Meta:
        model = Dataset
        fields = read_only_fields = (
            *("id", "workspace", "catalog", "schema", "name", "kind", "storage_backend", "tier"),
            *("project_id", "file_id", "location", "columns", "identity", "view_definition"),
            *("provenance", "row_count", "size_bytes", "created_at"),
            *("description", "owner", "tags", "created_by", "metadata", "satellite_metadata"),
        )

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
        """A column has a `description` and `tags` only if they are not empty."""
        if not (columns := declared_columns(dataset.shape)):
            return (dataset.shape or {}).get("columns")
        tags = self.said_of(dataset).column_tags
        said = (
            {"description": each.get("doc"), "tags": tags.get(each["name"])} for each in columns
        )
        return [
            column | {key: value for key, value in more.items() if value}
            for column, more in zip(columns, said, strict=True)
        ]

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


class BornObjectSerializer(ObjectSerializer):
    warnings = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Only if there is one."
    )

    class Meta(ObjectSerializer.Meta):
        fields = (*ObjectSerializer.Meta.fields, "warnings")  # type: ignore[assignment]


class ChangedObjectSerializer(ObjectSerializer):
    warnings = serializers.SerializerMethodField(
        help_text="What its new name or schema breaks, and tags that hide nothing."
    )
    broken_views = serializers.SerializerMethodField()

    class Meta(ObjectSerializer.Meta):
        fields = (*ObjectSerializer.Meta.fields, "warnings", "broken_views")  # type: ignore[assignment]

    def get_warnings(self, dataset: Dataset) -> list[str]:
        return list(self.context["renamed"].warnings)

    @extend_schema_field(NodeSerializer(many=True))
    def get_broken_views(self, dataset: Dataset) -> Any:
        return NodeSerializer(self.context["renamed"].broken_views.nodes, many=True).data


def without_paths(metadata: Any, paths: Sequence[Sequence[str]]) -> Json:
    """Removes Carbon's own keys, since provenance names objects that a reader may not see."""
    kept = {}
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        below = [path[1:] for path in paths if path[0] == key]
        if not below:
            kept[key] = value
        elif all(below) and (rest := without_paths(value, below)):
            kept[key] = rest
    return kept


class ObjectFilter(FilterSet):
    workspace = CharFilter("project__workspace__slug")
    catalog = CharFilter("schema__catalog__name")
    schema = CharFilter("schema__name")
    name = CharFilter()
    kind = ChoiceFilter(choices=Dataset.Kind.choices)
    storage_backend = ChoiceFilter(choices=Substrate.choices)
    tier = ChoiceFilter(choices=Tier.choices)
    tag = CharFilter(
        method=lambda rows, name, tag: rows.filter(tagged_datasets(tag)),
        help_text="On it, on one of its columns, or on a schema above it.",
    )
    q = CharFilter(
        method=lambda rows, name, text: search.matching(rows, text),
        help_text="Words of its name, description, owner, tags or columns.",
    )


class DropQuery(Input):
    purge = serializers.BooleanField(default=False, help_text="Delete the bytes at expiry.")


class UndropInput(Input):
    name = serializers.CharField(required=False, help_text="If its own has been taken since.")


class ObjectViewSet(
    AccessActions,
    CompactionActions,
    CredentialActions,
    LineageActions,
    RowActions,
    SnapshotActions,
    ReadOnlyViewSet[Dataset],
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
        if not datasets:  # As when the OpenAPI document is made, with no caller.
            return ObjectSerializer(*shown, many=many)
        nameable = nameable_ancestors(datasets, actor=self.actor)
        hide_row_counts(datasets, self.actor)
        context = {"nameable": nameable, "described": described(datasets)}
        return ObjectSerializer(*shown, many=many, context=context)

    @extend_schema(request=BirthInput, responses={201: BornObjectSerializer})
    def create(self, request: Request) -> Response:
        """The gate: creates a table, view or volume, whole or not at all."""
        new = _new_object(request.data)
        answer = self.created(dataset := create_checked(new, actor=self.actor))
        if warnings := tagging_warnings(dataset, new.tags.whole or any(new.tags.columns.values())):
            answer.data["warnings"] = warnings
        return answer

    @extend_schema(request=ObjectChangeInput, responses=ChangedObjectSerializer)
    def partial_update(self, request: Request, **kwargs: Any) -> Response:
        """Changes what the body names, or nothing. The answer lists the views that read it by
        its old name."""
        dataset = visible_dataset(self.actor, kwargs["id"])
        renamed = change_object(dataset, request.data, actor=self.actor)
        changed = Dataset.objects.with_related().get(id=dataset.id)
        context = {**self.get_serializer(changed).context, "renamed": renamed}
        return Response(ChangedObjectSerializer(changed, context=context).data)

    @extend_schema(request=ColumnChangeInput, responses=ChangedColumnSerializer)
    @action(["PATCH"], detail=True, url_path="columns/<path:name>")
    def column(self, request: Request, name: str, **kwargs: Any) -> Response:
        """Changes a column's description, which is its `doc` in Iceberg, and its tags."""
        dataset = visible_dataset(self.actor, kwargs["id"])
        asked = ColumnChangeInput.read(request.data)
        describe_column(dataset.id, name, **asked, actor=self.actor)
        dataset.refresh_from_db(fields=["shape"])
        column = next(each for each in declared_columns(dataset.shape) if each["name"] == name)
        tags = described([dataset])[dataset.id].column_tags.get(name, [])
        more = {"tags": tags, "warnings": tagging_warnings(dataset, asked.get("tags"))}
        return Response(ChangedColumnSerializer(column | more).data)

    @extend_schema(parameters=[DropQuery], responses={200: DependentsSerializer})
    def destroy(self, request: Request, **kwargs: Any) -> Response:
        """Frees the name at once. The object can be undropped for seven days. The answer
        lists what was made from it."""
        purge = DropQuery.read(request.query_params.dict())["purge"]
        dataset = visible_dataset(self.actor, kwargs["id"])
        affected = dependents(dataset, actor=self.actor)
        drop_object(dataset.id, purge=purge, actor=self.actor)
        return Response(DependentsSerializer(affected).data)

    @extend_schema(request=UndropInput)
    @action(["POST"], detail=True)
    def undrop(self, request: Request, **kwargs: Any) -> Response:
        """Restores a dropped object, once its bytes are found to be there."""
        if (name := UndropInput.read(request.data).get("name")) is not None:
            check_name(name)
        dataset = undrop_object(kwargs["id"], name=name, actor=self.actor)
        return Response(self.get_serializer(dataset).data)


class DropSerializer(serializers.ModelSerializer[Drop]):
    id = serializers.UUIDField(source="dataset_id")
    workspace = serializers.CharField(source="dataset.project.workspace.slug")
    schema = serializers.CharField(source="schema_name")
    name = serializers.CharField(source="dataset.name")
    kind = serializers.CharField(source="dataset.kind")
    dropped_by = serializers.CharField(source="actor.name")

    class Meta:
        model = Drop
        fields = read_only_fields = (
            *("id", "workspace", "schema", "name", "kind"),
            *("purge", "dropped_by", "dropped_at", "expires_at"),
        )


class DropViewSet(ListModelMixin, BaseViewSet[Drop]):
    """The objects that can still be undropped, newest first."""

    queryset = Drop.objects.none()
    serializer_class = DropSerializer

    def get_queryset(self) -> QuerySet[Drop]:
        drops = Drop.objects.filter(
            dataset__in=describable_datasets(self.actor), expires_at__gt=timezone.now()
        )
        return drops.select_related("dataset__project__workspace", "actor").order_by("-dropped_at")
