"""API tokens over REST. A secret appears in one response, and is stored nowhere."""

from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter, FilterSet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access import tokens
from governance.access.principals import find_principal, visible_principals
from governance.access.privileges import require_owner
from governance.api.base import Input, Resource
from governance.api.idempotency import ShownOnce
from governance.models import ApiToken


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
        fields = read_only_fields = (
            *("id", "principal", "name"),
            *("created_at", "expires_at", "revoked_at"),
        )


class IssuedTokenSerializer(TokenSerializer):
    token = serializers.CharField(
        allow_null=True, help_text="The secret. Null when an `Idempotency-Key` replays the answer."
    )

    class Meta:
        model = ApiToken
        fields = (*TokenSerializer.Meta.fields, "token")
        read_only_fields = TokenSerializer.Meta.fields


class TokenFilter(FilterSet):
    principal = CharFilter("principal__name")
    name = CharFilter()


class Tokens(ListModelMixin, RetrieveModelMixin, Resource[ApiToken]):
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
