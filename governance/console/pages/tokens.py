"""API tokens. A secret appears in one response, and in no session, message or redirect."""

from datetime import timedelta

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.access.tokens import DEFAULT_LIFETIME, LONGEST_LIFETIME, issue_token, revoke_token
from governance.console.fields import search_filter
from governance.console.frame import Request, bound, done, form_page, listing, render
from governance.models import ApiToken, Principal, Workspace

HOLDERS = (Principal.Kind.PERSON, Principal.Kind.SERVICE)


class TokenFilters(FilterSet):
    q = search_filter("principal__name")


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
        max_value=LONGEST_LIFETIME.days,
    )


def index(request: Request) -> HttpResponse:
    tokens = ApiToken.objects.select_related("principal").order_by("-created_at")
    return render(request, "access/tokens", _("Tokens"), **listing(request, TokenFilters, tokens))


def issue(request: Request) -> HttpResponse:
    def act(principal: Principal, name: str, lifetime: int) -> HttpResponse:
        secret = issue_token(principal, name, lifetime=timedelta(lifetime), actor=request.user)
        return reveal(request, principal, secret)

    return form_page(
        request,
        bound(request, TokenForm, initial={"principal": request.user.name}),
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
    return done(request, _("The token no longer works."), "console:principal", found.principal_id)
