"""Soft delete and undrop, for tables, views and volumes."""

from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import describable_datasets, visible_dataset
from governance.api.base import Input, Resource
from governance.api.lineage import DependentsSerializer
from governance.datasets.drops import drop_object, undrop_object
from governance.datasets.lineage.graph import dependents
from governance.datasets.placement import check_name
from governance.models import Dataset, Drop


class DropQuery(Input):
    purge = serializers.BooleanField(default=False, help_text="Delete the bytes at expiry.")


class UndropInput(Input):
    name = serializers.CharField(required=False, help_text="If its own has been taken since.")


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


class DropRoutes(Resource[Dataset]):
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


class Drops(ListModelMixin, Resource[Drop]):
    """The objects that can still be undropped, newest first."""

    queryset = Drop.objects.none()
    serializer_class = DropSerializer

    def get_queryset(self) -> QuerySet[Drop]:
        drops = Drop.objects.filter(
            dataset__in=describable_datasets(self.actor), expires_at__gt=timezone.now()
        )
        return drops.select_related("dataset__project__workspace", "actor").order_by("-dropped_at")
