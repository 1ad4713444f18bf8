"""Shortcuts for views: the login, rendering, forms, refusals, and links to proposals."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial, wraps
from typing import Any, TypeVar

from django import forms, shortcuts
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh
from django_htmx.middleware import HtmxDetails
from django_stubs_ext import StrOrPromise

from governance.admin.forms import offered_to
from governance.admin.site import may_open, site
from governance.admin.submissions import answer_once, database_time
from governance.i18n import translated
from governance.models import Principal
from governance.refusals import Forbidden, Invalid, NotFound, Refusal, Stale, as_refusal
from storage.errors import StorageError

REFUSALS = (Refusal, StorageError)


class Request(HttpRequest):
    """A request from somebody who is logged in."""

    user: Principal
    htmx: HtmxDetails
    # Before anything was read for its page. Each form sends it back.
    drawn: datetime


View = Callable[..., HttpResponseBase]
Act = Callable[..., HttpResponse]
F = TypeVar("F", bound=forms.Form)


@dataclass(frozen=True)
class Offer:
    """A button that leads to a next step."""

    label: StrOrPromise
    url: str


def console_view(view: View) -> View:
    """Admits who may open the page, guards its forms, and shows what it refuses."""

    @never_cache
    @wraps(view)
    def guarded(request: Request, **path: Any) -> HttpResponseBase:
        if not site.has_permission(request):
            return _to_login(request)
        assert request.resolver_match
        route = request.resolver_match.url_name
        if route == "overview" and not request.user.role:
            return shortcuts.redirect("console:datasets")
        try:
            if not may_open(request.user, route):
                raise Http404 if path else Forbidden(_("This page needs a role. Ask an owner."))
            if any("\x00" in value for _name, values in request.GET.lists() for value in values):
                raise Invalid(_("The address holds a NUL character."))
            request.drawn = database_time()
            if request.method == "POST":
                return answer_once(request, partial(view, request, **path))
            return view(request, **path)
        except REFUSALS as error:
            return _refused(request, as_refusal(error))
        except Http404:
            return _refused(request, _absent(request))

    return guarded


def render(request: Request, template: str, title: object, **context: Any) -> HttpResponse:
    framed = site.each_context(request) | {"title": title} | context
    return shortcuts.render(request, f"console/{template}.html", framed)


def fragment(request: Request, template: str, **context: Any) -> HttpResponse:
    return shortcuts.render(request, f"console/{template}.html", context)


def bound_form(request: Request, form: Callable[..., F], **options: Any) -> F:
    """Makes the form, bound to a POST's data, or else prefilled from the URL."""
    asked = {name: "\n".join(values) for name, values in request.GET.lists()}
    initial = options.pop("initial", {}) | asked
    sent = request.POST if request.method == "POST" else None
    return offered_to(request.user, form(sent, initial=initial, **options))


def submit(form: forms.Form, act: Act) -> HttpResponse | None:
    """Calls `act` with a valid form's values. A refusal lands on the fields that it names."""
    if not form.is_valid():
        return None
    try:
        return act(**form.cleaned_data)
    except REFUSALS as error:
        refusal = as_refusal(error)
    for path, reasons in (refusal.fields or {"": [refusal.detail]}).items():
        named = (name for name in form.fields if f"{path}.".startswith(f"{name}."))
        form.add_error(next(named, None), forms.ValidationError(list(map(translated, reasons))))
    return None


def form_page(
    request: Request,
    title: object,
    form_class: Callable[..., forms.Form],
    act: Act,
    template: str = "form",
    initial: Mapping[str, Any] | None = None,
    **context: Any,
) -> HttpResponse:
    """Shows a form until `act` accepts its values. The form may have a `purpose` and a `button`."""
    form = bound_form(request, form_class, initial=dict(initial or {}))
    own = {name: getattr(form, name, "") for name in ("purpose", "button")} | {"form": form}
    return submit(form, act) or render(request, template, title, **own | context)


def cleaned_post(request: Request, form: type[forms.Form]) -> dict[str, Any]:
    """Returns the values of a form that has no page of its own to show errors on."""
    filled = offered_to(request.user, form(request.POST))
    if not filled.is_valid():
        raise Invalid.of(filled.errors)
    return filled.cleaned_data


def succeed(request: Request, message: StrOrPromise, route: str, *args: object) -> HttpResponse:
    """Redirects, with a message that says what was done."""
    messages.success(request, str(message))
    return shortcuts.redirect(route, *args)


def why_refused(check: Callable[..., object], *args: Any) -> str:
    """Returns why an action's own check refuses, or "", so that a page can say so beforehand."""
    try:
        check(*args)
    except Refusal as refusal:
        return translated(refusal.detail)
    return ""


def propose_url(kind: str, /, **params: Any) -> str:
    """The address of a proposal's form and preview, filled in with these params."""
    query = {name: as_text(value) for name, value in params.items()}
    return reverse("console:propose", args=[kind], query=query)


def as_text(value: Any) -> str:
    """Writes a param as the text that its form field takes."""
    if isinstance(value, list) and all(isinstance(each, str | int | float) for each in value):
        return "\n".join(map(str, value))
    if isinstance(value, dict | list | bool):
        return json.dumps(value)
    return "" if value is None else str(value)


def referer(request: Request) -> str:
    """The page that sent the request, if it is one of ours."""
    page = request.headers.get("Referer", "")
    return page if url_has_allowed_host_and_scheme(page, {request.get_host()}) else ""


def _absent(request: Request) -> NotFound:
    if request.method == "POST":
        return NotFound(_("That is gone: it was removed, or it expired. Nothing was changed."))
    return NotFound(_("There is nothing at this address. It may have been removed."))


def _refused(request: Request, refusal: Refusal) -> HttpResponse:
    if request.htmx and isinstance(refusal, Stale):  # The whole page is out of date.
        messages.error(request, translated(refusal.detail))
        return HttpResponseClientRefresh()
    if request.htmx:
        response = fragment(request, "parts/refusal", refusal=refusal)
    elif request.method == "POST" and referer(request):
        messages.error(request, translated(refusal.detail))
        return shortcuts.redirect(referer(request))
    else:
        title = _("Not found") if isinstance(refusal, NotFound) else _("Refused")
        response = render(request, "refused", title, refusal=refusal)
    response.status_code = refusal.status
    return response


def _to_login(request: Request) -> HttpResponse:
    if request.method == "POST" and referer(request):
        why = _("Your session had ended, so nothing was done. Log in, and send it again.")
        messages.warning(request, why)
    if request.htmx:  # A plain redirect would put the login page inside the fragment's place.
        page = request.htmx.current_url_abs_path or "/"
        return HttpResponseClientRedirect(redirect_to_login(page).url)
    return redirect_to_login(
        request.get_full_path() if request.method == "GET" else referer(request) or "/"
    )
