"""The list of people, groups and services, a principal's page, and the forms that change one."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import update_session_auth_hash
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from governance.access.lockouts import lift_lockout, lockouts
from governance.access.principals import (
    BY_DECISION,
    change_principal,
    create_principal,
    require_steward,
    set_password,
    visible_principals,
)
from governance.access.privileges import require_owner
from governance.access.reach import grants_of
from governance.admin.base import ReadOnlyAdmin, admin_of
from governance.admin.columns import DASH, column, csv_columns, link_column
from governance.admin.filters import choice_filter, condition_filter
from governance.admin.forms import translated_choices
from governance.admin.shortcuts import Request, form_page, propose_url, render, succeed, why_refused
from governance.admin.site import site
from governance.admin.timelines import timeline_of
from governance.i18n import translated, word
from governance.models import ApiToken, Grant, Principal, Role
from governance.templatetags.console import ago, badge

Kind = Principal.Kind
KINDS = [Kind.PERSON, Kind.SERVICE, Kind.GROUP]
ROLES = [("", _("none")), *translated_choices([Role.VIEWER, Role.OPERATOR])]
ABOUT_ROLES = _(
    "With no role, a person sees only what is granted to them. A viewer sees every tenant, and "
    "an operator also proposes. No role reads rows. Owners are appointed by a set-role decision."
)


def _groups(principal: Principal) -> str:
    return ", ".join(map(str, principal.groups.all()))


def _state(principal: Any) -> str:
    if principal.is_locked_out:
        return format_html('<span class="badge warn">{}</span>', _("locked out"))
    return badge("active" if principal.is_active else "inactive")


StateFilter = condition_filter(
    "state",
    _("State"),
    active=Q(is_active=True),
    inactive=Q(is_active=False),
    **{"locked out": Q(is_locked_out=True)},
)


@admin.register(Principal, site=site)
class PrincipalAdmin(ReadOnlyAdmin):
    title = _("Principals")
    list_display = (
        link_column(_("Name"), "name", "principal", css="name"),
        column(_("Kind"), "kind", word, sortable=True),
        column(_("Role"), "role", badge, sortable=True),
        column(_("Groups"), "", lambda principal: _groups(principal) or DASH),
        column(_("State"), "", _state),
        column(_("Last login"), "last_login", ago, "quiet", sortable=True),
    )
    list_filter = (choice_filter("kind", _("Kind"), translated_choices(KINDS)), "role", StateFilter)
    search_fields = ("name",)
    ordering = ("name",)
    csv_columns = csv_columns(
        "id", "name", "kind", "role", "is_active", "last_login", "created_at", groups=_groups
    )

    def get_queryset(self, request: Request) -> QuerySet[Principal]:
        is_locked_out = Exists(lockouts().filter(username=OuterRef("name")))
        principals = visible_principals(request.user).annotate(is_locked_out=is_locked_out)
        return principals.prefetch_related("groups")


def _new_password(label: Any, **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, widget=widget, strip=False, **options)


class PrincipalForm(forms.Form):
    purpose = _("A person logs in, a service holds tokens, and a group holds grants for both.")
    button = _("Create principal")
    name = forms.CharField(label=_("Name"))
    kind = forms.ChoiceField(label=_("Kind"), choices=translated_choices(KINDS))
    role = forms.ChoiceField(label=_("Role"), choices=ROLES, required=False, help_text=ABOUT_ROLES)
    password = _new_password(_("Password"), required=False, help_text=_("For a person only."))


class ChangeForm(forms.Form):
    button = _("Save")
    role = forms.ChoiceField(label=_("Role"), choices=ROLES, required=False, help_text=ABOUT_ROLES)
    is_active = forms.BooleanField(
        label=_("Active"),
        required=False,
        help_text=_("Unticked, its login and tokens stop working."),
    )
    groups = forms.ModelMultipleChoiceField(
        Principal.objects.filter(kind=Kind.GROUP).order_by("name"),
        label=_("Groups"),
        widget=forms.CheckboxSelectMultiple,
        required=False,
    )

    def __init__(self, *args: Any, principal: Principal, **options: Any) -> None:
        """Leaves out what cannot be changed here."""
        super().__init__(*args, **options)
        if principal.kind == Kind.GROUP:
            del self.fields["role"], self.fields["groups"]
        elif principal.role == Role.OWNER:
            del self.fields["role"], self.fields["is_active"]
            self.purpose = translated(BY_DECISION)
        elif hasattr(principal, "identity"):
            del self.fields["role"]


class PasswordForm(forms.Form):
    button = _("Set password")
    current = forms.CharField(label=_("Current password"), widget=forms.PasswordInput, strip=False)
    password = _new_password(_("New password"), help_text=_("At least 12 characters."))
    again = _new_password(_("New password again"))

    def __init__(self, *args: Any, own: Principal | None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.own = own
        if own is None:
            del self.fields["current"]

    def clean(self) -> None:
        values = self.cleaned_data
        if self.own and "current" in values and not self.own.check_password(values["current"]):
            self.add_error("current", _("That is not your password."))
        if values.get("password") != values.get("again"):
            self.add_error("again", _("The two passwords differ."))


def _find(request: Request, principal: str) -> Principal:
    """Carbon's own principal has a page too, since the audit log links to it."""
    known = Principal.objects.all() if request.user.role else visible_principals(request.user)
    return get_object_or_404(known, id=principal)


def show(request: Request, principal: str) -> HttpResponse:
    found = _find(request, principal)
    role = Role.OPERATOR if found.role == Role.OWNER else Role.OWNER
    return render(
        request,
        "access/principal",
        found.name,
        principal=found,
        grants=admin_of(Grant).get_inline_table(grants_of(found)),
        tokens=admin_of(ApiToken).get_inline_table(found.tokens.all()),
        is_steward=not why_refused(require_steward, request.user, found, _("set the password")),
        set_role=propose_url("set-role", person=found.name, role=role),
        lockouts=lockouts().filter(username=found.name),
        timeline=timeline_of(found),
    )


@require_POST
def unlock(request: Request, principal: str) -> HttpResponse:
    lift_lockout(_find(request, principal), actor=request.user)
    return succeed(request, _("The lockout is lifted."), "console:principal", principal)


@sensitive_post_parameters()
def create(request: Request) -> HttpResponse:
    def act(**described: Any) -> HttpResponse:
        principal = create_principal(**described, actor=request.user)
        return succeed(request, _("Created."), "console:principal", principal.id)

    why_not = why_refused(require_owner, request.user, _("create a principal"))
    return form_page(request, _("New principal"), PrincipalForm, act, why_not=why_not)


def change(request: Request, principal: str) -> HttpResponse:
    found = _find(request, principal)
    now = {"role": found.role, "is_active": found.is_active, "groups": found.groups.all()}

    def act(**changes: Any) -> HttpResponse:
        change_principal(found, **changes, actor=request.user)
        return succeed(request, _("Saved."), "console:principal", principal)

    title = _("Change %(name)s") % {"name": found}
    why_not = why_refused(require_owner, request.user, _("change a principal"))
    return form_page(
        request, title, partial(ChangeForm, principal=found), act, initial=now, why_not=why_not
    )


@sensitive_post_parameters()
def password(request: Request, principal: str) -> HttpResponse:
    found = _find(request, principal)
    own = found if found == request.user else None

    def act(password: str, **confirmations: str) -> HttpResponse:
        set_password(found, password, actor=request.user)
        if own:
            update_session_auth_hash(request, own)
        return succeed(request, _("The password is set."), "console:principal", principal)

    title = _("Password of %(name)s") % {"name": found}
    why_not = why_refused(require_steward, request.user, found, _("set the password"))
    return form_page(request, title, partial(PasswordForm, own=own), act, why_not=why_not)
