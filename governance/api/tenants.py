"""Tenants. Changing one is a decision."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import visible_workspaces
from governance.api.base import Input, ReadOnlyViewSet, named
from governance.datasets.tenants import create_tenant
from governance.models import Workspace
from governance.refusals import Invalid


class TenantInput(Input):
    slug = serializers.CharField(trim_whitespace=False, help_text="How the API names it.")
    name = serializers.CharField(trim_whitespace=False)
    dedicated_storage = serializers.BooleanField(
        default=True, help_text="Keep its bytes under a prefix of its own."
    )


class TenantSerializer(serializers.ModelSerializer[Workspace]):
    dedicated_storage = serializers.SerializerMethodField()

    class Meta:
        model = Workspace
        fields = read_only_fields = ("id", "slug", "name", "dedicated_storage", "created_at")

    def get_dedicated_storage(self, tenant: Workspace) -> bool:
        return hasattr(tenant, "registry") and tenant.registry.dedicated_storage


class TenantViewSet(ReadOnlyViewSet[Workspace]):
    """Tenants, each addressed by its id or its slug."""

    queryset = Workspace.objects.none()
    serializer_class = TenantSerializer
    filterset_fields = ("slug",)
    lookup_field = "tenant"
    lookup_value_converter = "str"

    def get_queryset(self) -> QuerySet[Workspace]:
        return visible_workspaces(self.actor).select_related("registry").order_by("slug", "id")

    def get_object(self) -> Workspace:
        return get_object_or_404(self.get_queryset(), named(self.kwargs["tenant"], "slug"))

    @extend_schema(request=TenantInput, responses={201: TenantSerializer})
    def create(self, request: Request) -> Response:
        """Creates a tenant with its warehouse, the catalog `main` and the schema `default`."""
        asked = TenantInput.read(request.data)
        try:
            tenant = create_tenant(
                asked["slug"], asked["name"], dedicated=asked["dedicated_storage"], actor=self.actor
            )
        except Invalid as refusal:
            if "dedicated" in refusal.fields:
                raise Invalid(refusal.detail, field="dedicated_storage") from None
            raise
        return self.created(tenant)

    def http_method_not_allowed(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        raise MethodNotAllowed(
            request.method,
            "A tenant is changed by a decision: propose dedicate-storage or relocate-tenant. "
            "It cannot be deleted.",
        )
