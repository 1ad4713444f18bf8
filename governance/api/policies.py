"""Policies, and what a principal sees of an object. Policies are set and removed by decisions."""

from typing import Any

from django_filters import CharFilter, FilterSet, UUIDFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.policy_readers import (
    AppliedPolicy,
    EffectiveAccess,
    effective_access,
    require_may_explain,
)
from governance.access.principals import find_principal
from governance.access.privileges import visible_dataset
from governance.api.base import BaseViewSet, Input, ReadOnlyViewSet, RolesOnly
from governance.datasets.policies import terms_of, with_terms
from governance.models import Dataset, Policy


class PolicySerializer(serializers.Serializer[Policy]):
    id = serializers.UUIDField()
    workspace = serializers.CharField()
    name = serializers.CharField()
    tag = serializers.CharField(allow_null=True)
    object = serializers.UUIDField(allow_null=True)
    column = serializers.CharField(allow_null=True, help_text="As it is called now.")
    mask = serializers.CharField(allow_null=True)
    filter = serializers.CharField(allow_null=True)
    changed_at = serializers.DateTimeField()

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {
            "except": serializers.ListField(child=serializers.CharField())
        }

    def to_representation(self, instance: Any) -> dict[str, Any]:
        terms: Any = terms_of(instance) | {"id": instance.id, "changed_at": instance.changed_at}
        return super().to_representation(terms)


class PolicyFilter(FilterSet):
    workspace = CharFilter("workspace__slug")
    name = CharFilter()
    tag = CharFilter()
    object = UUIDFilter("dataset")


class PolicyViewSet(RolesOnly[Policy], ReadOnlyViewSet[Policy]):
    """Policies, each as the params of its `set-policy`. Only a role sees them."""

    queryset = with_terms().order_by("workspace__slug", "name")
    serializer_class = PolicySerializer
    filterset_class = PolicyFilter


class AccessQuery(Input):
    principal = serializers.CharField(required=False, help_text="A name. Else the caller.")


class HeldGrantSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField(source="grant.id")
    privilege = serializers.CharField(source="grant.privilege")
    scope = serializers.CharField(source="grant.scope")
    place = serializers.CharField()
    group = serializers.CharField(allow_null=True, help_text="Null for a grant of its own.")


class AppliedPolicySerializer(serializers.Serializer[AppliedPolicy]):
    name = serializers.CharField(source="rule.policy.name")
    because = serializers.CharField()
    exempt_as = serializers.CharField(allow_null=True, help_text="Null if the policy binds it.")
    masks = serializers.DictField(source="rule.masks", child=serializers.CharField())
    filter = serializers.SerializerMethodField(help_text="Null for a caller with no role.")
    fault = serializers.SerializerMethodField(help_text="Why those whom it binds read nothing.")

    def get_filter(self, applied: AppliedPolicy) -> str | None:
        access: Any = self.root.instance
        return applied.rule.filter or None if access.shows_filters else None

    def get_fault(self, applied: AppliedPolicy) -> str | None:
        return applied.rule.fault or None


class EffectiveAccessSerializer(serializers.Serializer[EffectiveAccess]):
    principal = serializers.CharField()
    rows = serializers.ChoiceField(["all", "filtered", "none"])
    masks = serializers.DictField(source="restriction.masks", child=serializers.CharField())
    own_columns = serializers.SerializerMethodField(
        help_text="Null in place of hashes, because it wrote to the table or to a source."
    )
    bound = serializers.BooleanField(source="is_bound", help_text="Then it gets no key.")
    grants = HeldGrantSerializer(many=True)
    policies = AppliedPolicySerializer(many=True)

    def get_own_columns(self, access: EffectiveAccess) -> list[str]:
        return sorted(access.restriction.own_columns)


class AccessActions(BaseViewSet[Dataset]):
    @extend_schema(parameters=[AccessQuery], responses=EffectiveAccessSerializer)
    @action(["GET"], detail=True)
    def access(self, request: Request, **kwargs: Any) -> Response:
        """What a principal sees of it: the grants and policies that apply, and why."""
        dataset = visible_dataset(self.actor, kwargs["id"])
        name = AccessQuery.read(request.query_params.dict()).get("principal", self.actor.name)
        require_may_explain(name, actor=self.actor)
        access = effective_access(dataset, find_principal(name), actor=self.actor)
        return Response(EffectiveAccessSerializer(access).data)
