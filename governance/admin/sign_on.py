"""Single sign-on: the views that send the browser to the identity provider, and take it back."""

from typing import Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET
from mozilla_django_oidc.views import OIDCAuthenticationCallbackView, OIDCAuthenticationRequestView

from governance.access.provider import current_provider
from governance.admin.shortcuts import View
from governance.refusals import Refusal, Unauthenticated


class _Start(OIDCAuthenticationRequestView):
    def get_settings(self, name: str, *default: Any) -> Any:
        if name == "OIDC_OP_AUTHORIZATION_ENDPOINT":
            return current_provider().published().authorization_endpoint
        return super().get_settings(name, *default)


class _Finish(OIDCAuthenticationCallbackView):
    def get(self, request: HttpRequest) -> Any:
        # The library would log out whoever follows a link with an error in it.
        if "error" in request.GET:
            raise Unauthenticated(_("The identity provider did not log you in."))
        try:
            return super().get(request)
        except SuspiciousOperation:
            return self.login_failure()

    def login_failure(self) -> HttpResponse:
        raise Unauthenticated(_("This login was not started here, or is over. Start again."))


def _explained(view: View) -> View:
    @never_cache
    @require_GET
    def explained(request: HttpRequest) -> HttpResponseBase:
        if not settings.OIDC_ISSUER:
            raise Http404
        try:
            return view(request)
        except Refusal as refusal:
            status = 403 if isinstance(refusal, Unauthenticated) else refusal.status
            return render(request, "not_logged_in.html", {"refusal": refusal}, status=status)

    return explained


start = _explained(_Start.as_view())
finish = _explained(_Finish.as_view())
