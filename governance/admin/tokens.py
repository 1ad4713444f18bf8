"""The list of API tokens, and the forms that issue and revoke one.

A secret appears in one response, and in no session, message or redirect.
"""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.access.tokens import DEFAULT_LIFETIME, MAX_LIFETIME, issue_token, revoke_token
from governance.admin.base import (
    ReadOnlyAdmin,
)
from governance.admin.columns import (
    column,
    display,
    link_column,
    template_column,
)
from governance.admin.exports import csv_columns
from governance.admin.filters import (
    Choices,
)
from governance.admin.forms import translated_choices
from governance.admin.shortcuts import (
    Request,
    bound_form,
    form_page,
    redirect_with,
    referer,
    render,
)
from governance.admin.site import site
from governance.models import ApiToken, Principal, Workspace
from governance.templatetags.console import (
    ago,
    badge,
    standing,
)

HOLDERS = (Principal.Kind.PERSON, Principal.Kind.SERVICE)


class TokenStateFilter(admin.SimpleListFilter):
    title = _("State")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return translated_choices(["active", "expired", "revoked"])

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.value() == "revoked":
            return queryset.exclude(revoked_at=None)
        expired = Q(expires_at__lte=timezone.now())
        return queryset.filter(expired if self.value() == "expired" else ~expired, revoked_at=None)


@admin.register(ApiToken, site=site)
class ApiTokenAdmin(ReadOnlyAdmin):
    title = _("Tokens")
    list_display = (
        link_column(_("Principal"), "principal__name", "principal", "principal_id", "name"),
        column(_("Name"), "name", sortable=True),
        display(_("State"))(lambda token: badge(standing(token))),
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


class TokenForm(forms.Form):
    principal = forms.ModelChoiceField(
        Principal.objects.filter(kind__in=HOLDERS, is_active=True).order_by("name"),
        label=_("For"),
        to_field_name="name",
    )
    name = forms.CharField(label=_("Name"), max_length=150, help_text=_("What will use it."))
    lifetime = forms.IntegerField(
        label=_("Days until it expires"),
        initial=DEFAULT_LIFETIME.days,
        min_value=1,
        max_value=MAX_LIFETIME.days,
    )


def issue(request: Request) -> HttpResponse:
    def act(principal: Principal, name: str, lifetime: int) -> HttpResponse:
        secret = issue_token(principal, name, lifetime=timedelta(lifetime), actor=request.user)
        return reveal(request, principal, secret)

    return form_page(
        request,
        bound_form(request, TokenForm, initial={"principal": request.user.name}),
        act,
        _("Issue a token"),
        purpose=_("A token acts on the API with its principal's role and grants."),
        button=_("Issue token"),
    )


def reveal(
    request: Request, principal: Principal, secret: str, tenant: Workspace | None = None
) -> HttpResponse:
    return render(
        request,
        "access/secret",
        _("Token for %(name)s") % {"name": principal},
        principal=principal,
        secret=secret,
        tenant=tenant,
        api=request.build_absolute_uri("/api/v1"),
    )


@require_POST
def revoke(request: Request, token: str) -> HttpResponse:
    found = get_object_or_404(ApiToken, id=token)
    revoke_token(found, actor=request.user)
    holder = reverse("console:principal", args=[found.principal_id])
    return redirect_with(request, _("The token no longer works."), referer(request) or holder)
