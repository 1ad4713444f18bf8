"""Tenants, and the catalogs and schemas inside them."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.db import transaction
from django.db.models import Count, Q
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django_filters import FilterSet

from governance.access.grants import grant
from governance.access.principals import create_principal
from governance.access.privileges import require_owner, visible_workspaces
from governance.access.tokens import issue_token
from governance.admin.exports import exported, named
from governance.admin.fields import search_filter
from governance.admin.frame import Request, bound, done, form_page, listing, objection, render
from governance.admin.timelines import timeline_of
from governance.admin.views.grants import with_targets
from governance.admin.views.tokens import reveal
from governance.datasets.tenants import SLUG, create_catalog, create_schema, create_tenant
from governance.models import (
    Catalog,
    Dataset,
    Finding,
    Principal,
    Privilege,
    Schema,
    Severity,
    TenantWarehouse,
    Workspace,
)
from governance.refusals import NameTaken

SLUG_RULE = _("Up to 63 of a-z, 0-9 and -, starting with a letter.")
COLUMNS = named(
    id="tenant.id",
    slug="tenant.slug",
    name="tenant.name",
    dedicated="registry.dedicated_storage",
    key_prefix="registry.key_prefix",
    datasets="datasets",
    open_findings="findings",
)


class TenantFilters(FilterSet):
    q = search_filter("slug", "name")


class TenantForm(forms.Form):
    slug = forms.RegexField(
        rf"\A{SLUG.pattern}\Z",
        label=_("Slug"),
        help_text=_("How the API names it."),
        error_messages={"invalid": SLUG_RULE},
    )
    name = forms.CharField(label=_("Name"))
    dedicated = forms.BooleanField(
        label=_("Keep its bytes under a prefix of its own"), initial=True, required=False
    )
    with_service = forms.BooleanField(
        label=_("Also make a service principal and show its token"),
        help_text=_("Named after the slug, ending in -app, with every privilege on this tenant."),
        initial=True,
        required=False,
    )


class CatalogForm(forms.Form):
    name = forms.CharField(label=_("Name"))


class SchemaForm(forms.Form):
    catalog = forms.ModelChoiceField(Catalog.objects.none(), label=_("Catalog"), empty_label=None)
    name = forms.CharField(label=_("Name"))

    def __init__(self, *args: Any, tenant: Workspace, **options: Any) -> None:
        super().__init__(*args, **options)
        field: Any = self.fields["catalog"]
        field.queryset = tenant.catalogs.order_by("name")


@dataclass(frozen=True)
class Line:
    tenant: Workspace
    datasets: int
    findings: int

    @property
    def registry(self) -> TenantWarehouse | None:
        return getattr(self.tenant, "registry", None)


def index(request: Request) -> HttpResponseBase:
    tenants = visible_workspaces(request.user).select_related("registry").order_by("slug")
    shown = listing(request, TenantFilters, tenants)
    return exported(request, shown, COLUMNS, _lines) or render(
        request, "tenants/index", _("Tenants"), lines=_lines(list(shown["page"])), **shown
    )


def show(request: Request, tenant: str) -> HttpResponse:
    found = _find(request, tenant)
    live = Count("datasets", filter=~Q(datasets__status=Dataset.Status.DELETED))
    schemas = Schema.objects.filter(catalog__workspace=found).select_related("catalog")
    findings = found.findings.filter(state=Finding.State.OPEN)
    by_kind = findings.values_list("kind", "severity").annotate(Count("id"))
    return render(
        request,
        "tenants/show",
        found.slug,
        tenant=found,
        schemas=schemas.annotate(size=live).order_by("catalog__name", "name"),
        empty_catalogs=found.catalogs.filter(schemas=None),
        findings=sorted(by_kind, key=lambda row: (Severity.worst_first(row[1]), row[0])),
        grants=with_targets(found.grants.select_related("principal", "workspace")),
        timeline=timeline_of(found),
    )


def create(request: Request) -> HttpResponse:
    actor = request.user

    @transaction.atomic
    def act(slug: str, name: str, dedicated: bool, with_service: bool) -> HttpResponse:
        # The principal comes first: a rollback would not take the catalog's warehouse back.
        service = _service_for(slug, actor) if with_service else None
        tenant = create_tenant(slug, name, dedicated=dedicated, actor=actor)
        if service is None:
            return done(request, _("The tenant is ready."), "console:tenant", tenant.id)
        grant(service, Privilege, tenant, actor=actor)
        return reveal(request, service, issue_token(service, "first", actor=actor), tenant=tenant)

    return form_page(
        request,
        bound(request, TenantForm),
        act,
        _("Create a tenant"),
        purpose=_(
            "Its warehouse, registry row and catalog grant are made together, "
            "with the catalog main and the schema default."
        ),
        button=_("Create tenant"),
        why_not=objection(require_owner, actor, "create a tenant"),
    )


def add_catalog(request: Request, tenant: str) -> HttpResponse:
    found = _find(request, tenant)

    def act(name: str) -> HttpResponse:
        create_catalog(found, name, actor=request.user)
        return done(request, _("Created."), "console:tenant", tenant)

    title = _("New catalog in %(tenant)s") % {"tenant": found}
    return form_page(request, bound(request, CatalogForm), act, title, button=_("Create catalog"))


def add_schema(request: Request, tenant: str) -> HttpResponse:
    found = _find(request, tenant)

    def act(catalog: Catalog, name: str) -> HttpResponse:
        create_schema(catalog, name, actor=request.user)
        return done(request, _("Created."), "console:tenant", tenant)

    title = _("New schema in %(tenant)s") % {"tenant": found}
    form = bound(request, SchemaForm, tenant=found)
    return form_page(request, form, act, title, button=_("Create schema"))


def _lines(tenants: list[Workspace]) -> list[Line]:
    live = Dataset.objects.live().filter(project__workspace__in=tenants)
    datasets = dict(live.values_list("project__workspace").annotate(n=Count("*")))
    found = Finding.objects.filter(state=Finding.State.OPEN, workspace__in=tenants)
    findings = dict(found.values_list("workspace").annotate(n=Count("*")))
    return [Line(each, datasets.get(each.id, 0), findings.get(each.id, 0)) for each in tenants]


def _service_for(slug: str, actor: Principal) -> Principal:
    try:
        return create_principal(f"{slug}-app", Principal.Kind.SERVICE, actor=actor)
    except NameTaken as taken:
        raise NameTaken(taken.detail, field="slug") from None


def _find(request: Request, tenant_id: str) -> Workspace:
    return get_object_or_404(visible_workspaces(request.user), id=tenant_id)
