"""People, groups and services, and their API tokens."""

from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access import tokens
from governance.access.principals import (
    change_principal,
    create_principal,
    find_principal,
    visible_principals,
)
from governance.access.privileges import require_owner
from governance.api.base import Input, ReadOnlyViewSet, named
from governance.api.idempotency import ShownOnce
from governance.models import ApiToken, Principal, Role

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
        fields = ("id", "name", "kind", "role", "is_active", "groups", "created_at")
        read_only_fields = fields

    def get_role(self, principal: Principal) -> str | None:
        return principal.role or None

    def get_groups(self, principal: Principal) -> list[str]:
        return sorted(group.name for group in principal.groups.all())


class PrincipalFilter(FilterSet):
    name = CharFilter()
    kind = ChoiceFilter(choices=[(kind, kind) for kind in KINDS])
    role = ChoiceFilter(choices=Role.choices)
    group = CharFilter("groups__name")


class PrincipalViewSet(ReadOnlyViewSet[Principal]):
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
        asked["role"] = asked.get("role") or ""
        return self.created(create_principal(**asked, actor=self.actor))

    @extend_schema(request=PrincipalChangeInput, responses=PrincipalSerializer)
    def partial_update(self, request: Request, **kwargs: Any) -> Response:
        """Changes what the body names, and keeps the rest."""
        asked, principal = PrincipalChangeInput.read(request.data), self.get_object()
        require_owner(self.actor, "change a principal")  # Before a name is looked up.
        if "role" in asked:
            asked["role"] = asked["role"] or ""
        if "groups" in asked:
            asked["groups"] = [find_principal(name, "groups") for name in asked["groups"]]
        change_principal(principal, **asked, actor=self.actor)
        return Response(PrincipalSerializer(self.get_object()).data)

    def destroy(self, request: Request, **kwargs: Any) -> Response:
        """Deactivates it: its login, tokens and grants stop working. Its history stays."""
        change_principal(self.get_object(), is_active=False, actor=self.actor)
        return Response(status=204)


class TokenInput(Input):
    principal = serializers.CharField(help_text="The name of a person or a service.")
    name = serializers.CharField(max_length=150, help_text="What will use it.")
    lifetime_days = serializers.IntegerField(
        default=tokens.DEFAULT_LIFETIME.days, min_value=1, max_value=tokens.MAX_LIFETIME.days
    )


class TokenSerializer(serializers.ModelSerializer[ApiToken]):
    principal = serializers.CharField(source="principal.name")

    class Meta:
        model = ApiToken
        fields = ("id", "principal", "name", "created_at", "expires_at", "revoked_at")
        read_only_fields = fields


class IssuedTokenSerializer(TokenSerializer):
    token = serializers.CharField(
        allow_null=True, help_text="The secret. Null when an `Idempotency-Key` replays the answer."
    )

    class Meta(TokenSerializer.Meta):
        fields = (*TokenSerializer.Meta.fields, "token")  # type: ignore[assignment]


class TokenFilter(FilterSet):
    principal = CharFilter("principal__name")
    name = CharFilter()


class TokenViewSet(ReadOnlyViewSet[ApiToken]):
    """API tokens without their secrets, newest first. Without a role, only the caller's."""

    queryset = ApiToken.objects.none()
    serializer_class = TokenSerializer
    filterset_class = TokenFilter

    def get_queryset(self) -> QuerySet[ApiToken]:
        visible = ApiToken.objects.filter(principal__in=visible_principals(self.actor))
        return visible.select_related("principal").order_by("-created_at", "id")

    @extend_schema(request=TokenInput, responses={201: IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        """Issues a token. This answer is the only place where its secret appears."""
        asked = TokenInput.read(request.data)
        if asked["principal"] != self.actor.name:
            require_owner(self.actor, "issue a token of another principal")
        secret = tokens.issue_token(
            find_principal(asked["principal"]),
            asked["name"],
            lifetime=timedelta(asked["lifetime_days"]),
            actor=self.actor,
        )
        token = ApiToken.objects.get(digest=tokens.digest(secret))
        shown = {**TokenSerializer(token).data, "token": secret}
        return ShownOnce(shown, secret="token", location=f"{request.path}/{token.id}")

    def destroy(self, request: Request, **kwargs: Any) -> Response:
        """Revokes it at once. It stays in the list, with `revoked_at`."""
        tokens.revoke_token(self.get_object(), actor=self.actor)
        return Response(status=204)
