"""People, groups and services over REST."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.principals import (
    change_principal,
    create_principal,
    find_principal,
    visible_principals,
)
from governance.access.privileges import require_owner
from governance.api.base import Input, Resource, named
from governance.models import Principal, Role

KINDS = [kind.value for kind in Principal.Kind if kind != Principal.Kind.SYSTEM]


class RoleInput(Input):
    role = serializers.ChoiceField(
        Role.values,
        required=False,
        allow_null=True,
        allow_blank=True,
        help_text="Null for none. Owners are appointed and removed by a `set-role` decision.",
    )


class PrincipalInput(RoleInput):
    name = serializers.CharField(trim_whitespace=False)
    kind = serializers.ChoiceField(KINDS)


class PrincipalChangeInput(RoleInput):
    is_active = serializers.BooleanField(required=False)
    groups = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        max_length=1000,
        help_text="The names of all of its groups.",
    )


class PrincipalSerializer(serializers.ModelSerializer[Principal]):
    role = serializers.SerializerMethodField()
    groups = serializers.SerializerMethodField()

    class Meta:
        model = Principal
        fields = read_only_fields = (
            *("id", "name", "kind", "role"),
            *("is_active", "groups", "created_at"),
        )

    def get_role(self, principal: Principal) -> str | None:
        return principal.role or None

    def get_groups(self, principal: Principal) -> list[str]:
        return sorted(group.name for group in principal.groups.all())


class PrincipalFilter(FilterSet):
    name = CharFilter()
    kind = ChoiceFilter(choices=[(kind, kind) for kind in KINDS])
    role = ChoiceFilter(choices=Role.choices)
    group = CharFilter("groups__name")


class Principals(ListModelMixin, RetrieveModelMixin, Resource[Principal]):
    """Principals, each addressed by its id or its name. Without a role, only the caller."""

    queryset = Principal.objects.none()
    serializer_class = PrincipalSerializer
    filterset_class = PrincipalFilter
    lookup_field = "principal"
    lookup_value_converter = "str"

    def get_queryset(self) -> QuerySet[Principal]:
        return visible_principals(self.actor).prefetch_related("groups").order_by("name")

    def get_object(self) -> Principal:
        return get_object_or_404(self.get_queryset(), named(self.kwargs["principal"]))

    @extend_schema(request=PrincipalInput, responses={201: PrincipalSerializer})
    def create(self, request: Request) -> Response:
        """Creates a person, a service or a group. A person has no password yet."""
        asked = PrincipalInput.read(request.data)
        principal = create_principal(
            asked["name"], asked["kind"], role=asked.get("role") or "", actor=self.actor
        )
        headers = {"Location": f"{request.path}/{principal.id}"}
        return Response(PrincipalSerializer(principal).data, 201, headers=headers)

    @extend_schema(request=PrincipalChangeInput, responses=PrincipalSerializer)
    def partial_update(self, request: Request, **kwargs: Any) -> Response:
        """Changes what the body names, and keeps the rest."""
        self._change(**PrincipalChangeInput.read(request.data))
        return Response(PrincipalSerializer(self.get_object()).data)

    def destroy(self, request: Request, **kwargs: Any) -> Response:
        """Deactivates it: its login, tokens and grants stop working. Its history stays."""
        self._change(is_active=False)
        return Response(status=204)

    @transaction.atomic
    def _change(self, **asked: Any) -> None:
        found = self.get_object()
        require_owner(self.actor, "change a principal")
        # Locked, so that what is kept is not what another request has just changed.
        now = Principal.objects.select_for_update().get(id=found.id)
        groups = [find_principal(name, "groups") for name in asked.get("groups", ())]
        change_principal(
            now,
            role=asked.get("role", now.role) or "",
            is_active=asked.get("is_active", now.is_active),
            groups=groups if "groups" in asked else now.groups.all(),
            actor=self.actor,
        )
