"""Chooses the language of each request."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils import translation
from django.utils.cache import patch_vary_headers

View = Callable[[HttpRequest], HttpResponse]


def language(rest: View) -> View:
    """Django's LocaleMiddleware would translate the APIs too, and leaves its language active on
    the thread for the next request, which may be the Iceberg face's."""

    def speak(request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith("/api/"):
            return rest(request)
        spoken = _language_of(request)
        with translation.override(spoken):
            response = rest(request)
        response.headers.setdefault("Content-Language", spoken)
        patch_vary_headers(response, ["Accept-Language", "Cookie"])
        return response

    return speak


def _language_of(request: HttpRequest) -> str:
    chosen = request.COOKIES.get(settings.LANGUAGE_COOKIE_NAME, "")
    if chosen in dict(settings.LANGUAGES):
        return chosen
    return settings.CONSOLE_LANGUAGE or translation.get_language_from_request(request)
