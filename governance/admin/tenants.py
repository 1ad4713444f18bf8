"""The lists of tenants and of their warehouses, a tenant's page, and the forms that create."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.db import transaction
from django.db.models import Count, OuterRef, Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _

from governance.access.grants import grant
from governance.access.places import catalogs_held
from governance.access.principals import create_principal
from governance.access.privileges import require_owner, visible_workspaces
from governance.access.tokens import issue_token
from governance.admin.base import ReadOnlyAdmin, admin_of, proposal_action
from governance.admin.columns import column, count_of, csv_columns, link_column, open_findings
from governance.admin.filters import choice_filter
from governance.admin.findings import count_by_kind
from governance.admin.grants import reveal
from governance.admin.shortcuts import Request, form_page, render, succeed, why_refused
from governance.admin.site import site
from governance.admin.timelines import timeline_of
from governance.datasets.tenants import SLUG, create_catalog, create_schema, create_tenant
from governance.models import (
    Catalog,
    Dataset,
    Finding,
    Grant,
    Principal,
    Privilege,
    Schema,
    TenantWarehouse,
    Workspace,
)
from governance.refusals import NameTaken
from governance.templatetags.console import ago, figure

STORAGE = {"1": _("dedicated"), "0": _("shared")}
SLUG_RULE = _("Up to 63 of a-z, 0-9 and -, starting with a letter.")


def _storage(is_dedicated: bool | None) -> object:
    return STORAGE["1" if is_dedicated else "0"]


@admin.register(Workspace, site=site)
class TenantAdmin(ReadOnlyAdmin):
    title = _("Tenants")
    list_display = (
        link_column(_("Slug"), "slug", "tenant", css="name"),
        column(_("Name"), "name", sortable=True),
        column(_("Storage"), "registry__dedicated_storage", _storage, sortable=True),
        column(_("Prefix in the registry"), "registry__key_prefix", css="mono breaks long"),
        column(_("Datasets"), "dataset_count", figure, "number", sortable=True),
        open_findings,
    )
    list_select_related = ("registry",)
    search_fields = ("slug", "name")
    ordering = ("slug",)
    csv_columns = csv_columns(
        *("id", "slug", "name"),
        dedicated="registry__dedicated_storage",
        key_prefix="registry__key_prefix",
        datasets="dataset_count",
        open_findings="open_findings",
    )

    def get_queryset(self, request: Request) -> QuerySet[Workspace]:
        datasets = Dataset.objects.live().filter(project__workspace=OuterRef("pk"))
        findings = Finding.objects.filter(workspace=OuterRef("pk"), state=Finding.State.OPEN)
        tenants = visible_workspaces(request.user)
        return tenants.annotate(dataset_count=count_of(datasets), open_findings=count_of(findings))


@admin.register(TenantWarehouse, site=site)
class TenantWarehouseAdmin(ReadOnlyAdmin):
    title = _("Warehouses")
    list_display = (
        link_column(_("Tenant"), "workspace__slug", "tenant", "workspace_id", "name"),
        column(_("Warehouse"), "warehouse_name", css="mono", sortable=True),
        column(_("Prefix"), "key_prefix", css="mono breaks long", sortable=True),
        column(_("Id"), "warehouse_id", css="mono quiet long"),
        column(_("Storage"), "dedicated_storage", _storage, sortable=True),
        column(_("Relocation started"), "workspace__relocated__started_at", ago, "quiet"),
    )
    list_filter = (choice_filter("dedicated", _("Storage"), STORAGE.items(), "dedicated_storage"),)
    list_select_related = ("workspace__relocated",)
    search_fields = ("workspace__slug", "warehouse_name", "key_prefix", "warehouse_id")
    ordering = ("workspace__slug",)
    actions = (
        proposal_action("repair-registry", _("Repair the registry"), workspace="workspace__slug"),
        proposal_action("relocate-tenant", _("Relocate"), workspace="workspace__slug"),
        proposal_action("dedicate-storage", _("Dedicate"), workspace="workspace__slug"),
    )
    csv_columns = csv_columns(
        *("warehouse_id", "warehouse_name", "key_prefix", "dedicated_storage"),
        tenant="workspace__slug",
    )

    def get_queryset(self, request: Request) -> QuerySet[TenantWarehouse]:
        return TenantWarehouse.objects.filter(workspace__in=visible_workspaces(request.user))


class TenantForm(forms.Form):
    purpose = _(
        "Its warehouse, registry row and catalog grant are made together, "
        "with the catalog main and the schema default."
    )
    button = _("Create tenant")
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
    button = _("Create schema")
    catalog = forms.ModelChoiceField(Catalog.objects.none(), label=_("Catalog"), empty_label=None)
    name = forms.CharField(label=_("Name"))

    def __init__(self, *args: Any, catalogs: QuerySet[Catalog], **options: Any) -> None:
        super().__init__(*args, **options)
        field: Any = self.fields["catalog"]
        field.queryset = catalogs.order_by("name")


def show(request: Request, tenant: str) -> HttpResponse:
    found = _find(request, tenant)
    live = Count("datasets", filter=~Q(datasets__status=Dataset.Status.DELETED))
    schemas = Schema.objects.filter(catalog__workspace=found).select_related("catalog")
    return render(
        request,
        "tenants/show",
        found.slug,
        tenant=found,
        schemas=schemas.annotate(size=live).order_by("catalog__name", "name"),
        empty_catalogs=found.catalogs.filter(schemas=None),
        findings=count_by_kind(found.findings.filter(state=Finding.State.OPEN)),
        grants=admin_of(Grant).get_inline_table(found.grants.all()),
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
            return succeed(request, _("The tenant is ready."), "console:tenant", tenant.id)
        grant(service, Privilege, tenant, actor=actor)
        return reveal(request, service, issue_token(service, "first", actor=actor), tenant=tenant)

    why_not = why_refused(require_owner, actor, _("create a tenant"))
    return form_page(request, _("Create a tenant"), TenantForm, act, why_not=why_not)


def add_catalog(request: Request, tenant: str) -> HttpResponse:
    found = _find(request, tenant)

    def act(name: str) -> HttpResponse:
        create_catalog(found, name, actor=request.user)
        return succeed(request, _("Created."), "console:tenant", tenant)

    title = _("New catalog in %(tenant)s") % {"tenant": found}
    return form_page(request, title, CatalogForm, act, button=_("Create catalog"))


def add_schema(request: Request, tenant: str) -> HttpResponse:
    found = _find(request, tenant)

    def act(catalog: Catalog, name: str) -> HttpResponse:
        create_schema(catalog, name, actor=request.user)
        return succeed(request, _("Created."), "console:tenant", tenant)

    title = _("New schema in %(tenant)s") % {"tenant": found}
    catalogs = found.catalogs.all()
    if not request.user.is_owner:
        catalogs &= catalogs_held(request.user, Privilege.CREATE)
    why_not = "" if catalogs else _("You hold CREATE on none of its catalogs. Ask an owner.")
    return form_page(request, title, partial(SchemaForm, catalogs=catalogs), act, why_not=why_not)


def _service_for(slug: str, actor: Principal) -> Principal:
    try:
        return create_principal(f"{slug}-app", Principal.Kind.SERVICE, actor=actor)
    except NameTaken as taken:
        raise NameTaken(taken.detail, field="slug") from None


def _find(request: Request, tenant_id: str) -> Workspace:
    return get_object_or_404(visible_workspaces(request.user), id=tenant_id)
