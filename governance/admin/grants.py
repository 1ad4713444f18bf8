"""The list of grants, and the forms that grant and revoke."""

from contextlib import suppress
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.access import grants
from governance.access.grants import SECURABLES
from governance.admin.base import (
    ReadOnlyAdmin,
)
from governance.admin.columns import (
    column,
    link_column,
    template_column,
)
from governance.admin.exports import csv_columns
from governance.admin.filters import (
    choice_filter,
    tenant_filter,
)
from governance.admin.forms import raw_choices
from governance.admin.shortcuts import (
    Request,
    bound_form,
    form_page,
    redirect_with,
    referer,
)
from governance.admin.site import site
from governance.models import Catalog, Dataset, Grant, Principal, Privilege, Schema, Workspace
from governance.templatetags.console import (
    ago,
)

PRIVILEGES = {
    Privilege.DESCRIBE: _("DESCRIBE: see that it exists, and its columns"),
    Privilege.TABLE_READ_DATA: _("TABLE_READ_DATA: read its rows"),
    Privilege.TABLE_WRITE_DATA: _("TABLE_WRITE_DATA: read and write its rows"),
    Privilege.CREATE: _("CREATE: create objects in it"),
    Privilege.MANAGE: _("MANAGE: grant and revoke on it"),
}


@admin.register(Grant, site=site)
class GrantAdmin(ReadOnlyAdmin):
    title = _("Grants")
    list_display = (
        link_column(_("Principal"), "principal__name", "principal", "principal_id", "name"),
        column(_("Privilege"), "privilege", css="mono", sortable=True),
        template_column(_("On"), "grant/target", ordering="workspace__slug"),
        column(_("Since"), "created_at", ago, "quiet", sortable=True),
        template_column("", "grant/revoke", "number"),
    )
    list_filter = (
        tenant_filter("workspace"),
        choice_filter("privilege", _("Privilege"), raw_choices(Privilege)),
    )
    list_select_related = ("principal", "workspace")
    search_fields = ("principal__name",)
    ordering = ("principal__name", "scope_id", "privilege")
    csv_columns = csv_columns(
        *("principal", "privilege"),
        tenant="workspace",
        scope="scope",
        on="target",
        on_id="scope_id",
        created_at="created_at",
    )

    def with_details(self, objects: list[Any]) -> list[Any]:
        """Gives each grant its `target`, which is None once that is gone."""
        ids = [each.scope_id for each in objects]
        targets = {
            each.id: each
            for kind in SECURABLES.values()
            for each in kind.objects.filter(id__in=ids)
        }
        for each in objects:
            each.target = targets.get(each.scope_id)
        return objects


class GrantForm(forms.Form):
    principal = forms.ModelChoiceField(
        Principal.objects.exclude(kind=Principal.Kind.SYSTEM).order_by("name"),
        label=_("To"),
        to_field_name="name",
        empty_label="—",
    )
    on = forms.ChoiceField(
        label=_("On"), help_text=_("Inherited downward. For one dataset, start from its page.")
    )
    privileges = forms.MultipleChoiceField(
        label=_("Privileges"), choices=list(PRIVILEGES.items()), widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.places = _places(self.data.get("on") or self.initial.get("on", ""))
        field: Any = self.fields["on"]
        named = sorted(self.places.items(), key=lambda place: place[1][0])
        field.choices = [("", "—"), *((key, name) for key, (name, _place) in named)]

    def clean_on(self) -> Any:
        return self.places[self.cleaned_data["on"]][1]


def create(request: Request) -> HttpResponse:
    def act(principal: Principal, on: Any, privileges: list[str]) -> HttpResponse:
        grants.grant(principal, map(Privilege, privileges), on, actor=request.user)
        return redirect_with(request, _("Granted."), "console:principal", principal.id)

    return form_page(
        request,
        bound_form(request, GrantForm),
        act,
        _("Grant privileges"),
        purpose=_("An owner grants anywhere; a holder of MANAGE grants where they hold it."),
        button=_("Grant"),
    )


@require_POST
def revoke(request: Request, grant: str) -> HttpResponse:
    found = get_object_or_404(Grant, id=grant)
    grants.revoke(found, actor=request.user)
    holder = reverse("console:principal", args=[found.principal_id])
    return redirect_with(request, _("Revoked."), referer(request) or holder)


def _places(chosen: str) -> dict[str, tuple[str, Any]]:
    """Every tenant, catalog and schema by id, with its name; of datasets, only the chosen one."""
    places: list[tuple[str, Any]] = [(each.slug, each) for each in Workspace.objects.all()]
    places += [
        (f"{each.workspace} › {each}", each) for each in Catalog.objects.select_related("workspace")
    ]
    places += [
        (f"{each.catalog.workspace} › {each.catalog} › {each}", each)
        for each in Schema.objects.select_related("catalog__workspace")
    ]
    with suppress(ValidationError):
        places += [
            (f"{each.project.workspace} › … › {each}", each)
            for each in Dataset.objects.live().with_related().filter(id=chosen)
        ]
    return {str(place.id): (name, place) for name, place in places}
