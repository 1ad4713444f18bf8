"""API tokens. A secret appears in one response, and in no session, message or redirect."""

from datetime import timedelta

from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.access.tokens import DEFAULT_LIFETIME, MAX_LIFETIME, issue_token, revoke_token
from governance.admin.exports import exported, named
from governance.admin.fields import choice_filter, search_filter
from governance.admin.frame import Request, bound, came_from, done, form_page, listing, render
from governance.models import ApiToken, Principal, Workspace
from governance.templatetags.console import standing

HOLDERS = (Principal.Kind.PERSON, Principal.Kind.SERVICE)
COLUMNS = named("id", "principal", "name", "created_at", "expires_at", "revoked_at", state=standing)


class TokenFilters(FilterSet):
    q = search_filter("principal__name", "name")
    state = choice_filter(_("State"), ["active", "expired", "revoked"], method="by_state")

    def by_state(self, tokens: QuerySet[ApiToken], name: str, state: str) -> QuerySet[ApiToken]:
        if state == "revoked":
            return tokens.exclude(revoked_at=None)
        expired = Q(expires_at__lte=timezone.now())
        return tokens.filter(expired if state == "expired" else ~expired, revoked_at=None)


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


def index(request: Request) -> HttpResponseBase:
    tokens = ApiToken.objects.select_related("principal").order_by("-created_at")
    shown = listing(request, TokenFilters, tokens)
    return exported(request, shown, COLUMNS) or render(
        request, "access/tokens", _("Tokens"), **shown
    )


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
    holder = reverse("console:principal", args=[found.principal_id])
    return done(request, _("The token no longer works."), came_from(request) or holder)
