"""Who holds which privilege on what."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.access import grants
from governance.access.grants import SECURABLES
from governance.admin.exports import Columns, exported
from governance.admin.fields import identifier_filter, search_filter, tenant_filter
from governance.admin.frame import Request, bound, came_from, done, form_page, listing, render
from governance.models import Catalog, Dataset, Grant, Principal, Privilege, Schema, Workspace

PRIVILEGES = {
    Privilege.DESCRIBE: _("DESCRIBE: see that it exists, and its columns"),
    Privilege.TABLE_READ_DATA: _("TABLE_READ_DATA: read its rows"),
    Privilege.TABLE_WRITE_DATA: _("TABLE_WRITE_DATA: read and write its rows"),
    Privilege.CREATE: _("CREATE: create objects in it"),
    Privilege.MANAGE: _("MANAGE: grant and revoke on it"),
}


# Of a grant with its target.
COLUMNS: Columns = {
    "principal": lambda line: line[0].principal,
    "privilege": lambda line: line[0].privilege,
    "tenant": lambda line: line[0].workspace,
    "scope": lambda line: line[0].scope,
    "on": lambda line: line[1],
    "on_id": lambda line: line[0].scope_id,
    "created_at": lambda line: line[0].created_at,
}


class GrantFilters(FilterSet):
    q = search_filter("principal__name")
    tenant = tenant_filter("workspace")
    privilege = identifier_filter(_("Privilege"), Privilege.values)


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


def with_targets(held: Iterable[Grant]) -> list[tuple[Grant, Any]]:
    """Each grant with what it is on, or None once that is gone."""
    held = sorted(held, key=lambda each: (each.principal.name, each.scope_id, each.privilege))
    ids = [each.scope_id for each in held]
    targets = {
        each.id: each for kind in SECURABLES.values() for each in kind.objects.filter(id__in=ids)
    }
    return [(each, targets.get(each.scope_id)) for each in held]


def index(request: Request) -> HttpResponseBase:
    held = Grant.objects.select_related("principal", "workspace")
    shown = listing(
        request, GrantFilters, held.order_by("principal__name", "scope_id", "privilege")
    )
    return exported(request, shown, COLUMNS, with_targets) or render(
        request, "access/grants", _("Grants"), grants=with_targets(shown["page"]), **shown
    )


def create(request: Request) -> HttpResponse:
    def act(principal: Principal, on: Any, privileges: list[str]) -> HttpResponse:
        grants.grant(principal, map(Privilege, privileges), on, actor=request.user)
        return done(request, _("Granted."), "console:principal", principal.id)

    return form_page(
        request,
        bound(request, GrantForm),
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
    return done(request, _("Revoked."), came_from(request) or holder)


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
