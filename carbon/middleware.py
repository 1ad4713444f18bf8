"""Middleware that logs and counts each request, and that adds security headers."""

import logging
from collections.abc import Callable
from functools import cache
from time import perf_counter

from django.conf import settings
from django.contrib.admindocs.views import simplify_regex
from django.http import HttpRequest, HttpResponse
from prometheus_client import CollectorRegistry, Counter, Histogram

from governance import tracing
from governance.iceberg_rest.middleware import ROOT as ICEBERG_ROOT
from governance.iceberg_rest.routes import template_of

logger = logging.getLogger("carbon.request")

View = Callable[[HttpRequest], HttpResponse]

# Labels come only from closed sets, so that no client can make the series grow.
METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
PROBES = frozenset({"/healthz", "/readyz", "/metrics"})

POLICY = {
    "default-src": "'self'",
    # Alpine, which the theme is built on, evaluates its attributes. No inline script runs.
    "script-src": "'self' 'unsafe-eval'",
    "style-src": "'self' 'unsafe-inline'",
    "img-src": "'self' data:",
    "object-src": "'none'",
    "base-uri": "'none'",
    "form-action": "'self'",
    "frame-ancestors": "'none'",
}
HEADERS = {
    "Content-Security-Policy": "; ".join(f"{kind} {sources}" for kind, sources in POLICY.items()),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(), geolocation=(), microphone=()",
}

THIS_PROCESS = CollectorRegistry()
_REQUESTS = Counter(
    "carbon_http_requests",
    "Requests answered.",
    ["route", "method", "status"],
    registry=THIS_PROCESS,
)
_SECONDS = Histogram(
    "carbon_http_request_duration_seconds",
    "Time until the answer began; a streamed body is not included.",
    ["route", "method"],
    buckets=(0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
    registry=THIS_PROCESS,
)


def traffic(get_response: View) -> View:
    """Gives each request an id, a log line and a place in the metrics. It must be the outermost."""

    def observe(request: HttpRequest) -> HttpResponse:
        started = perf_counter()
        request_id = tracing.begin(request.META.get("HTTP_X_REQUEST_ID"))
        response = get_response(request)
        response[tracing.HEADER] = request_id
        _record(request, response.status_code, perf_counter() - started)
        return response

    return observe


def security_headers(get_response: View) -> View:
    """Adds the security headers that Django does not send by itself."""

    def secured(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return secured


def _record(request: HttpRequest, status: int, seconds: float) -> None:
    route, method = _route(request), request.method if request.method in METHODS else "other"
    count, latency = _series(route, method, status)
    count.inc()
    latency.observe(seconds)
    if logger.isEnabledFor(logging.INFO) and not (route in PROBES and status < 400):
        # No query string: it may hold a cursor, a login's code or a value from a row.
        fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
        logger.info("%s %.500r %d", method, request.path, status, extra={"fields": fields})


@cache
def _series(route: str, method: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, method, status), _SECONDS.labels(route, method)


def _route(request: HttpRequest) -> str:
    path = request.path_info
    if request.resolver_match:
        return _readable(request.resolver_match.route)
    if path.startswith(ICEBERG_ROOT) and (template := template_of(path.removeprefix(ICEBERG_ROOT))):
        return ICEBERG_ROOT + template
    return settings.STATIC_URL if path.startswith(settings.STATIC_URL) else "unmatched"


_readable = cache(simplify_regex)
