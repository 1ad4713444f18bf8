"""People, groups and services."""

from typing import Any

from django import forms
from django.contrib.auth import update_session_auth_hash
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters
from django_filters import FilterSet

from governance.access.principals import (
    change_principal,
    create_principal,
    require_steward,
    set_password,
)
from governance.access.privileges import require_owner
from governance.access.reach import grants_of
from governance.admin.exports import exported, named
from governance.admin.fields import choice_filter, search_filter, worded
from governance.admin.frame import Request, bound, done, form_page, listing, objection, render
from governance.admin.timelines import timeline_of
from governance.admin.views.grants import with_targets
from governance.admin.views.proposals import propose_url
from governance.models import Principal, Role

Kind = Principal.Kind
KINDS = [Kind.PERSON, Kind.SERVICE, Kind.GROUP]
ROLES = [("", _("none")), *worded([Role.VIEWER, Role.OPERATOR])]
ABOUT_ROLES = _(
    "A viewer sees the console; an operator also proposes. No role reads rows. "
    "Owners are appointed by a set-role decision."
)
COLUMNS = named(
    "id",
    "name",
    "kind",
    "role",
    "is_active",
    "last_login",
    "created_at",
    groups=lambda principal: ", ".join(map(str, principal.groups.all())),
)


def _new_password(label: Any, **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, widget=widget, strip=False, **options)


class PrincipalFilters(FilterSet):
    q = search_filter("name")
    kind = choice_filter(_("Kind"), KINDS)
    role = choice_filter(_("Role"), Role.values)


class PrincipalForm(forms.Form):
    name = forms.CharField(label=_("Name"))
    kind = forms.ChoiceField(label=_("Kind"), choices=worded(KINDS))
    role = forms.ChoiceField(label=_("Role"), choices=ROLES, required=False, help_text=ABOUT_ROLES)
    password = _new_password(_("Password"), required=False, help_text=_("For a person only."))


class ChangeForm(forms.Form):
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

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.initial["role"] == Role.OWNER:
            self.fields["role"] = forms.ChoiceField(
                label=_("Role"), choices=worded([Role.OWNER]), help_text=ABOUT_ROLES
            )


class PasswordForm(forms.Form):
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


def index(request: Request) -> HttpResponseBase:
    principals = Principal.objects.exclude(kind=Kind.SYSTEM).prefetch_related("groups")
    shown = listing(request, PrincipalFilters, principals.order_by("name"))
    return exported(request, shown, COLUMNS) or render(
        request, "access/principals", _("Principals"), **shown
    )


def show(request: Request, principal: str) -> HttpResponse:
    found = get_object_or_404(Principal, id=principal)
    role = Role.OPERATOR if found.role == Role.OWNER else Role.OWNER
    return render(
        request,
        "access/principal",
        found.name,
        principal=found,
        grants=with_targets(grants_of(found).select_related("principal", "workspace")),
        tokens=found.tokens.select_related("principal").order_by("-created_at"),
        is_steward=not objection(require_steward, request.user, found, "set the password"),
        set_role=propose_url("set-role", person=found.name, role=role),
        timeline=timeline_of(found),
    )


@sensitive_post_parameters()
def create(request: Request) -> HttpResponse:
    def act(**described: Any) -> HttpResponse:
        principal = create_principal(**described, actor=request.user)
        return done(request, _("Created."), "console:principal", principal.id)

    return form_page(
        request,
        bound(request, PrincipalForm),
        act,
        _("New principal"),
        purpose=_("A person logs in, a service holds tokens, and a group holds grants for both."),
        button=_("Create principal"),
        why_not=objection(require_owner, request.user, "create a principal"),
    )


def change(request: Request, principal: str) -> HttpResponse:
    found = get_object_or_404(Principal, id=principal)
    now = {"role": found.role, "is_active": found.is_active, "groups": found.groups.all()}

    def act(**changes: Any) -> HttpResponse:
        change_principal(found, **changes, actor=request.user)
        return done(request, _("Saved."), "console:principal", principal)

    return form_page(
        request,
        bound(request, ChangeForm, initial=now),
        act,
        _("Change %(name)s") % {"name": found},
        button=_("Save"),
        why_not=objection(require_owner, request.user, "change a principal"),
    )


@sensitive_post_parameters()
def password(request: Request, principal: str) -> HttpResponse:
    found = get_object_or_404(Principal, id=principal)
    own = found if found == request.user else None

    def act(password: str, **confirmations: str) -> HttpResponse:
        set_password(found, password, actor=request.user)
        if own:
            update_session_auth_hash(request, own)
        return done(request, _("The password is set."), "console:principal", principal)

    return form_page(
        request,
        bound(request, PasswordForm, own=own),
        act,
        _("Password of %(name)s") % {"name": found},
        button=_("Set password"),
        why_not=objection(require_steward, request.user, found, "set the password"),
    )
