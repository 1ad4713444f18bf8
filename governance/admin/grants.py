"""The lists of grants and of API tokens, and the forms that give and revoke them."""

from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.access import grants
from governance.access.grants import require_manager
from governance.access.places import find_places, full_name, scopes_held
from governance.access.principals import stewarded_by, visible_principals
from governance.access.privileges import visible_datasets
from governance.access.tokens import DEFAULT_LIFETIME, MAX_LIFETIME, issue_token, revoke_token
from governance.admin.base import ReadOnlyAdmin, admin_of
from governance.admin.columns import column, csv_columns, link_column, template_column
from governance.admin.filters import condition_filter, tenant_filter
from governance.admin.forms import NOT_OFFERED, OwnChoiceField
from governance.admin.shortcuts import Request, form_page, referer, render, succeed, why_refused
from governance.admin.site import site
from governance.admin.submissions import SecretPage
from governance.models import ApiToken, Grant, Principal, Privilege, Workspace
from governance.templatetags.console import ago, badge, standing

HOLDERS = (Principal.Kind.PERSON, Principal.Kind.SERVICE)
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
    list_filter = (tenant_filter("workspace"), "privilege")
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
        """Gives each grant its `target` and that one's full name. Both are None once it is gone."""
        targets = find_places(each.scope_id for each in objects)
        for each in objects:
            each.target = targets.get(each.scope_id)
            each.place = each.target and full_name(each.target)
        return objects


class GrantForm(forms.Form):
    purpose = _("An owner grants anywhere; a holder of MANAGE grants where they hold it.")
    button = _("Grant")
    principal = forms.ModelChoiceField(
        Principal.objects.exclude(kind=Principal.Kind.SYSTEM).order_by("name"),
        label=_("To"),
        to_field_name="name",
        empty_label="—",
    )
    on = forms.ChoiceField(
        label=_("On"),
        help_text=_("Inherited downward. For one dataset, start from its page."),
        error_messages={"invalid_choice": NOT_OFFERED},
    )
    privileges = forms.MultipleChoiceField(
        label=_("Privileges"), choices=list(PRIVILEGES.items()), widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, *args: Any, user: Principal, **options: Any) -> None:
        super().__init__(*args, **options)
        places = grants.managed_places(user)
        with suppress(ValidationError):
            chosen = visible_datasets(user).filter(id=self.data.get("on", self.initial.get("on")))
            places += [each for each in chosen if not why_refused(require_manager, user, each)]
        self.places = {str(place.id): place for place in sorted(places, key=full_name)}
        field: Any = self.fields["on"]
        field.choices = [("", "—"), *((key, full_name(each)) for key, each in self.places.items())]

    def clean_on(self) -> Any:
        return self.places[self.cleaned_data["on"]]


def create_grant(request: Request) -> HttpResponse:
    def act(principal: Principal, on: Any, privileges: list[str]) -> HttpResponse:
        grants.grant(principal, map(Privilege, privileges), on, actor=request.user)
        return succeed(request, _("Granted."), "console:principal", principal.id)

    may_grant = request.user.is_owner or scopes_held(request.user, Privilege.MANAGE).exists()
    why_not = "" if may_grant else _("You hold MANAGE nowhere. Ask an owner.")
    form = partial(GrantForm, user=request.user)
    return form_page(request, _("Grant privileges"), form, act, why_not=why_not)


@require_POST
def revoke_grant(request: Request, grant: str) -> HttpResponse:
    found = get_object_or_404(Grant, id=grant)
    grants.revoke(found, actor=request.user)
    holder = reverse("console:principal", args=[found.principal_id])
    return succeed(request, _("Revoked."), referer(request) or holder)


TokenStateFilter = condition_filter(
    "state",
    _("State"),
    active=Q(revoked_at=None, expires_at__gt=Now()),
    expired=Q(revoked_at=None, expires_at__lte=Now()),
    revoked=Q(revoked_at__isnull=False),
)


@admin.register(ApiToken, site=site)
class ApiTokenAdmin(ReadOnlyAdmin):
    title = _("Tokens")
    list_display = (
        link_column(_("Principal"), "principal__name", "principal", "principal_id", "name"),
        column(_("Name"), "name", sortable=True),
        column(_("State"), "", lambda token: badge(standing(token))),
        column(_("Issued"), "created_at", ago, "quiet", sortable=True),
        column(_("Expires"), "expires_at", "{:%Y-%m-%d}".format, "quiet nowrap", sortable=True),
        template_column("", "apitoken/revoke", "number"),
    )
    list_filter = (TokenStateFilter,)
    list_select_related = ("principal",)
    search_fields = ("principal__name", "name")
    ordering = ("-created_at",)
    csv_columns = csv_columns(
        "id", "principal", "name", "created_at", "expires_at", "revoked_at", state=standing
    )

    def get_queryset(self, request: Request) -> QuerySet[ApiToken]:
        return ApiToken.objects.filter(principal__in=visible_principals(request.user))


class TokenForm(forms.Form):
    purpose = _("A token acts on the API with its principal's role and grants.")
    button = _("Issue token")
    principal = OwnChoiceField(
        lambda user: stewarded_by(user).filter(kind__in=HOLDERS, is_active=True).order_by("name"),
        label=_("For"),
        to_field_name="name",
        empty_label=None,
    )
    name = forms.CharField(label=_("Name"), max_length=150, help_text=_("What will use it."))
    lifetime = forms.IntegerField(
        label=_("Days until it expires"),
        initial=DEFAULT_LIFETIME.days,
        min_value=1,
        max_value=MAX_LIFETIME.days,
    )


def issue_api_token(request: Request) -> HttpResponse:
    def act(principal: Principal, name: str, lifetime: int) -> HttpResponse:
        secret = issue_token(principal, name, lifetime=timedelta(lifetime), actor=request.user)
        return reveal(request, principal, secret)

    initial = {"principal": request.user.name}
    return form_page(request, _("Issue a token"), TokenForm, act, initial=initial)


def reveal(
    request: Request, principal: Principal, secret: str, tenant: Workspace | None = None
) -> HttpResponse:
    """Shows a secret in this response, and in no session, message or redirect."""
    title = _("Token for %(name)s") % {"name": principal}
    shown = {"principal": principal, "secret": secret, "tenant": tenant}
    api = request.build_absolute_uri("/api/v1")
    return SecretPage(render(request, "access/secret", title, **shown, api=api).content)


@require_POST
def revoke_api_token(request: Request, token: str) -> HttpResponse:
    found = get_object_or_404(admin_of(ApiToken).get_queryset(request), id=token)
    revoke_token(found, actor=request.user)
    holder = reverse("console:principal", args=[found.principal_id])
    return succeed(request, _("The token no longer works."), referer(request) or holder)
