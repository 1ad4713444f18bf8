"""Middleware that applies rates and shares where no API's own code does."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.loader import render_to_string
from django.utils import translation
from django.utils.deprecation import MiddlewareMixin

from carbon.middleware import PROBES
from carbon.request_bodies import REFUSAL
from governance.access import shares
from governance.access.lockouts import client_network
from governance.access.privileges import visible_workspaces
from governance.access.rate_limits import meter
from governance.access.shares import Share
from governance.api import problems
from governance.api.base import is_id
from governance.i18n import translated
from governance.iceberg_rest import errors
from governance.iceberg_rest.middleware import ROOT as ICEBERG_ROOT
from governance.models import Principal
from governance.refusals import RateLimited, Refusal

View = Callable[[HttpRequest], HttpResponseBase]

OPEN_API_ROUTES = ("/api/v1/schema", "/api/v1/docs")
# The console's long requests, by method and by the name of the route.
LONG_PAGES = {
    ("POST", "sql"): Share.QUERY,
    ("POST", "upload"): Share.WORK,
    ("POST", "replace-rows"): Share.WORK,
    ("POST", "new-dataset"): Share.WORK,
    ("POST", "drop"): Share.WORK,
    ("GET", "dataset-section"): Share.WORK,
    ("GET", "comparison"): Share.WORK,
}


def limit_callers(get_response: View) -> View:
    """Answers for a body that was given up, and counts failed authentications by address.

    They are counted afterwards, so a valid token works whoever else has its address.
    """

    def limited(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        if refusal := request.META.get(REFUSAL):
            return _refuse(request, refusal)
        if response.status_code == 401:
            try:
                meter.count_anonymous(client_network(request.META))
            except RateLimited as over:
                return _refuse(request, over)
        return response

    return limited


class LimitConsole(MiddlewareMixin):
    """Counts each request for a page, and gives the long ones a place in a share."""

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        path = request.path_info
        if path in PROBES or (path.startswith("/api/") and path not in OPEN_API_ROUTES):
            return None
        try:
            if isinstance(request.user, Principal):
                request.META[shares.CALLER] = request.user
                meter.count_page(request.user)
            else:
                meter.count_anonymous(client_network(request.META))
        except RateLimited as over:
            return _refuse(request, over)
        return None

    def process_view(
        self, request: HttpRequest, view: object, args: object, path: dict[str, Any]
    ) -> HttpResponse | None:
        assert request.resolver_match
        share = LONG_PAGES.get((request.method or "", request.resolver_match.url_name or ""))
        return _take(request, share, path.get("dataset")) if share else None

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        """An exported list reads the database while it is sent, and has not yet begun to."""
        is_export = response.streaming and not shares.taken()
        return (is_export and _take(request, Share.WORK, None)) or response


def _take(request: HttpRequest, share: Share, dataset_id: UUID | None) -> HttpResponse | None:
    if person := request.META.get(shares.CALLER):
        tenant = _tenant_of_schema(request.POST.get("schema", ""), person)
        try:
            shares.take(share, tenant or shares.tenant_of(person, dataset_id))
        except Refusal as refusal:
            return _refuse(request, refusal)
    return None


def _tenant_of_schema(schema: str, person: Principal) -> UUID | None:
    if not is_id(schema):
        return None
    tenants = visible_workspaces(person).filter(catalogs__schemas=UUID(schema))
    return tenants.values_list("id", flat=True).first()


def _refuse(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    if request.path_info.startswith(f"{ICEBERG_ROOT}/"):
        return errors.render(refusal, writing=False)
    if request.path_info.startswith("/api/") or request.path_info in PROBES:
        return problems.render(refusal)
    page = "console/parts/refusal.html" if "HTTP_HX_REQUEST" in request.META else "busy.html"
    with translation.override(getattr(request, "LANGUAGE_CODE", "en")):
        content = render_to_string(page, {"refusal": refusal, "why": translated(refusal.detail)})
    return HttpResponse(content, status=refusal.status, headers=refusal.headers)
