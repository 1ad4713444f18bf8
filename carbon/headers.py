"""The security headers that Django does not send by itself."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

View = Callable[[HttpRequest], HttpResponse]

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


def security_headers(rest: View) -> View:
    def secured(request: HttpRequest) -> HttpResponse:
        response = rest(request)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return secured
