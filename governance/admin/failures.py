"""The page for an error that nothing caught."""

import sys

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.views import defaults

from governance.refusals import is_index_lost


def server_error(request: HttpRequest) -> HttpResponse:
    if (error := sys.exception()) and is_index_lost(error):
        return HttpResponse(render_to_string("503.html"), status=503)
    return defaults.server_error(request)
