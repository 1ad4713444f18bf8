"""An object's lineage."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import visible_dataset
from governance.api.base import BaseViewSet, Input
from governance.datasets.lineage import DEFAULT_DEPTH, DIRECTIONS, MAX_DEPTH, Lineage, trace
from governance.models import Dataset

HIDDEN = "How many objects of this workspace were met that you may not describe."


class LineageQuery(Input):
    direction = serializers.ChoiceField(DIRECTIONS, default="both")
    depth = serializers.IntegerField(min_value=1, max_value=MAX_DEPTH, default=DEFAULT_DEPTH)


class NodeSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField(source="dataset.id")
    catalog = serializers.CharField(source="dataset.schema.catalog.name", allow_null=True)
    schema = serializers.CharField(source="dataset.schema.name", allow_null=True)
    name = serializers.CharField(source="dataset.name")
    kind = serializers.CharField(source="dataset.kind")
    tier = serializers.CharField(source="dataset.tier", allow_null=True)
    producer = serializers.CharField(
        source="dataset.provenance.producer",
        allow_null=True,
        help_text="Null where provenance was not recorded, so that its sources are unknown.",
    )
    dropped = serializers.BooleanField()
    level = serializers.IntegerField(help_text="Steps from the object: negative upstream.")


class EdgeSerializer(serializers.Serializer[Any]):
    source = serializers.UUIDField()  # type: ignore[assignment]
    target = serializers.UUIDField()


class ReachSerializer(serializers.Serializer[Any]):
    hidden = serializers.IntegerField(help_text=HIDDEN)
    deeper = serializers.BooleanField(help_text="More lies beyond the depth.")
    truncated = serializers.BooleanField(help_text="There were too many objects to list.")


class LineageSerializer(serializers.Serializer[Lineage]):
    id = serializers.UUIDField(source="root.id")
    nodes = NodeSerializer(many=True)
    edges = serializers.SerializerMethodField()
    upstream = ReachSerializer()
    downstream = ReachSerializer()
    missing = serializers.IntegerField(help_text="Sources of which the database has no record.")

    @extend_schema_field(EdgeSerializer(many=True))
    def get_edges(self, lineage: Lineage) -> list[dict[str, Any]]:
        return [{"source": source, "target": target} for source, target in lineage.edges]


class DependentsSerializer(serializers.Serializer[Any]):
    dependents = NodeSerializer(many=True, source="nodes")
    hidden = serializers.IntegerField(help_text=HIDDEN)
    truncated = serializers.BooleanField()


class LineageActions(BaseViewSet[Dataset]):
    @extend_schema(parameters=[LineageQuery], responses=LineageSerializer)
    @action(["GET"], detail=True)
    def lineage(self, request: Request, **kwargs: Any) -> Response:
        """What it was made from, and what was made from it."""
        asked = LineageQuery.read(request.query_params.dict())
        root = visible_dataset(self.actor, kwargs["id"])
        return Response(LineageSerializer(trace(root, **asked, actor=self.actor)).data)
