"""Temporary credentials for a table or volume, and leases that keep them fresh."""

from dataclasses import asdict
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django_filters import BooleanFilter, CharFilter, FilterSet, UUIDFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BaseViewSet, Input, ReadOnlyViewSet
from governance.api.idempotency import SECRET
from governance.models import Dataset, Lease, LeasedObject, Privilege
from governance.vending import leases
from governance.vending.belt import DATA_PRIVILEGES
from governance.vending.credentials import authorize, vend


class PrivilegeInput(Input):
    privilege = serializers.ChoiceField(DATA_PRIVILEGES, default=Privilege.TABLE_READ_DATA.value)


class CredentialSerializer(serializers.Serializer[Any]):
    access_key_id = serializers.CharField()
    secret_access_key = serializers.CharField()
    session_token = serializers.CharField()
    expires_at = serializers.DateTimeField()
    prefix = serializers.CharField(help_text="All that it opens: `s3://bucket/folder/`.")
    endpoint = serializers.CharField(allow_blank=True, help_text="Empty for Amazon S3.")
    region = serializers.CharField()


class CredentialActions(BaseViewSet[Dataset]):
    @extend_schema(request=PrivilegeInput, responses=CredentialSerializer)
    @action(detail=True, methods=["post"])
    def credentials(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """A credential for this object's prefix alone. Giving or refusing it is recorded."""
        privilege = Privilege(PrivilegeInput.read(request.data)["privilege"])
        target = authorize(id, privilege, actor=self.actor, action="vend")
        credential = vend(target, privilege, actor=self.actor)
        return Response(CredentialSerializer(credential).data, headers=SECRET)


class LeaseInput(PrivilegeInput):
    objects = serializers.ListField(child=serializers.UUIDField(), max_length=Lease.MAX_OBJECTS)
    ends_at = serializers.DateTimeField(default=None, help_text="A day from now, unless given.")


class LeasedObjectSerializer(serializers.ModelSerializer[LeasedObject]):
    object = serializers.UUIDField(source="dataset_id")

    class Meta:
        model = LeasedObject
        fields = ("object", "expires_at", "problem")


class LeaseSerializer(serializers.ModelSerializer[Lease]):
    holder = serializers.CharField(source="holder.name")
    objects = LeasedObjectSerializer(source="leased", many=True)
    ending = serializers.ChoiceField(Lease.Ending.choices, allow_blank=True, read_only=True)

    class Meta:
        model = Lease
        fields = read_only_fields = (
            *("id", "holder", "privilege", "objects"),
            *("created_at", "ends_at", "ended_at", "ending"),
        )


class CollectedSerializer(CredentialSerializer):
    object = serializers.UUIDField()


class UncollectedSerializer(serializers.Serializer[Any]):
    object = serializers.UUIDField()
    code = serializers.CharField()
    detail = serializers.CharField()


class CollectionSerializer(serializers.Serializer[Any]):
    credentials = CollectedSerializer(many=True)
    refused = UncollectedSerializer(many=True)


class LeaseFilter(FilterSet):
    holder = CharFilter("holder__name")
    object = UUIDFilter("leased__dataset")
    live = BooleanFilter("ended_at", "isnull")


class LeaseViewSet(ReadOnlyViewSet[Lease]):
    """A role sees every lease, and anyone else their own. Only collecting shows a secret."""

    queryset = Lease.objects.none()
    serializer_class = LeaseSerializer
    filterset_class = LeaseFilter

    def get_queryset(self) -> QuerySet[Lease]:
        visible = leases.visible_leases(self.actor).order_by("-created_at")
        return visible.select_related("holder").prefetch_related("leased")

    @extend_schema(request=LeaseInput, responses={201: LeaseSerializer})
    def create(self, request: Request) -> Response:
        """Opens a lease on all of the objects or none."""
        asked = LeaseInput.read(request.data)
        privilege, ends_at = Privilege(asked["privilege"]), asked["ends_at"]
        lease = leases.open_lease(asked["objects"], privilege, ends_at=ends_at, actor=self.actor)
        return self.created(lease)

    @extend_schema(request=None, responses=CollectionSerializer)
    @action(detail=True, methods=["post"])
    def credentials(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """The current credentials, for the holder alone. Each hand-out is recorded."""
        collection = leases.collect(self.get_object(), actor=self.actor)
        credentials = [
            {"object": dataset_id, **asdict(credential)}
            for dataset_id, credential in collection.credentials.items()
        ]
        refused = [
            {"object": dataset_id, "code": refusal.code, "detail": refusal.detail}
            for dataset_id, refusal in collection.refused.items()
        ]
        answer = CollectionSerializer({"credentials": credentials, "refused": refused})
        return Response(answer.data, headers=SECRET)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """Stops the renewals, and discards the waiting credentials."""
        lease = self.get_object()
        leases.release(lease, actor=self.actor)
        return Response(LeaseSerializer(lease).data)
