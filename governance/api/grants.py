"""Grants of privileges."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet, UUIDFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access import grants
from governance.access.principals import find_principal
from governance.access.privileges import Securable, holds
from governance.api.base import OPTIONAL, Input, ReadOnlyViewSet, is_id, named
from governance.datasets.placement import find_workspace
from governance.models import Catalog, Dataset, Grant, Principal, Privilege, Schema
from governance.refusals import Invalid

LEVELS = ("catalog", "schema", "object")


class GrantInput(Input):
    principal = serializers.CharField(help_text="A name.")
    privilege = serializers.ChoiceField(Privilege.values)
    workspace = serializers.CharField(help_text="A slug or an id.")
    catalog = serializers.CharField(help_text="A name or an id.", **OPTIONAL)
    schema = serializers.CharField(help_text="A name or an id.", **OPTIONAL)
    object = serializers.CharField(help_text="A name or an id.", **OPTIONAL)


class GrantSerializer(serializers.ModelSerializer[Grant]):
    principal = serializers.CharField(source="principal.name")
    workspace = serializers.CharField(source="workspace.slug", allow_null=True)
    catalog = serializers.SerializerMethodField()
    schema = serializers.SerializerMethodField()
    object = serializers.SerializerMethodField()

    class Meta:
        model = Grant
        fields = read_only_fields = (
            *("id", "principal", "privilege", "scope", "workspace"),
            *(*LEVELS, "created_at"),
        )

    def get_catalog(self, grant: Grant) -> str | None:
        return self._names(grant)[0]

    def get_schema(self, grant: Grant) -> str | None:
        return self._names(grant)[1]

    def get_object(self, grant: Grant) -> UUID | None:
        return grant.scope_id if grant.scope == Grant.Scope.DATASET else None

    def _names(self, grant: Grant) -> Sequence[str | None]:
        names: Sequence[str | None] = self.context["names"].get(grant.scope_id, (None, None))
        return names


class GrantFilter(FilterSet):
    principal = CharFilter("principal__name")
    workspace = CharFilter("workspace__slug")
    privilege = ChoiceFilter(choices=Privilege.choices)
    object = UUIDFilter("scope_id")


class GrantViewSet(ReadOnlyViewSet[Grant]):
    """Grants. Without a role, those that the caller holds or could revoke."""

    queryset = Grant.objects.none()
    serializer_class = GrantSerializer
    filterset_class = GrantFilter

    def get_queryset(self) -> QuerySet[Grant]:
        visible = grants.visible_grants(self.actor).select_related("principal", "workspace")
        return visible.order_by("principal__name", "scope_id", "privilege")

    def get_serializer(self, *shown: Any, many: bool = False, **kwargs: Any) -> GrantSerializer:
        ids = [each.scope_id for each in (shown[0] if many else shown)]
        return GrantSerializer(*shown, many=many, context={"names": _coordinates(ids)})

    @extend_schema(request=GrantInput, responses={201: GrantSerializer})
    def create(self, request: Request) -> Response:
        """Grants a privilege on the last of workspace, catalog, schema and object that the body
        names. One that is held already is returned as it is."""
        asked = GrantInput.read(request.data)
        on = _find_securable(asked, self.actor)
        grants.require_manager(self.actor, on)
        principal, privilege = find_principal(asked["principal"]), Privilege(asked["privilege"])
        with transaction.atomic():
            grants.grant(principal, [privilege], on, actor=self.actor)
            held = principal.grants.get(scope_id=on.id, privilege=privilege)
        return self.created(held)

    def destroy(self, request: Request, **kwargs: Any) -> Response:
        """Revokes it."""
        grants.revoke(self.get_object(), actor=self.actor)
        return Response(status=204)


def _find_securable(asked: dict[str, Any], actor: Principal) -> Securable:
    """Finds what to grant on. A level left out is the default above a name, any above an id."""
    workspace = find_workspace(asked["workspace"], actor)
    given = [level for level in LEVELS if asked.get(level)]
    if not given:
        return workspace
    level = given[-1]

    def at(above: str) -> Q:
        if asked.get(above):
            return named(asked[above])
        below = next(each for each in given if LEVELS.index(each) > LEVELS.index(above))
        return Q() if is_id(asked[below]) else Q(is_default=True)

    found: QuerySet[Any] = workspace.catalogs.filter(at("catalog"))
    if level != "catalog":
        found = Schema.objects.filter(at("schema"), catalog__in=found)
    if level == "object":
        anywhere = given == ["object"] and is_id(asked["object"])
        found = Dataset.objects.live().filter(
            named(asked["object"]),
            Q() if anywhere else Q(schema__in=found),
            project__workspace=workspace,
        )
    match [each for each in found if holds(actor, Privilege.DESCRIBE, each)]:
        case [securable]:
            only: Securable = securable
            return only
        case []:
            raise Invalid(f"{workspace} has nothing there named {asked[level]!r}.", field=level)
    raise Invalid(f"More than one is named {asked[level]!r}. Give its id.", field=level)


def _coordinates(ids: list[UUID]) -> dict[UUID, Sequence[str | None]]:
    """The catalog's and the schema's name, for each id that is of a catalog, schema or dataset."""
    catalogs = Catalog.objects.filter(id__in=ids).values_list("id", "name")
    schemas = Schema.objects.filter(id__in=ids).values_list("id", "catalog__name", "name")
    datasets = Dataset.objects.filter(id__in=ids).values_list(
        "id", "schema__catalog__name", "schema__name"
    )
    rows = [*((*row, None) for row in catalogs), *schemas, *datasets]
    return {row[0]: row[1:] for row in rows}
