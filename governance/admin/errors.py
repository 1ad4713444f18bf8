"""Error pages for a form that is too long, and for an exception that nothing caught."""

import sys
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.translation import gettext as _
from django.views import defaults

from governance.refusals import is_database_lost
from storage.uploads.limits import MAX_FILE_BYTES

View = Callable[[HttpRequest], HttpResponse]


def server_error(request: HttpRequest) -> HttpResponse:
    if (error := sys.exception()) and is_database_lost(error):
        return HttpResponse(render_to_string("503.html"), status=503)
    return defaults.server_error(request)


def limit_bodies(rest: View) -> View:
    """Middleware that refuses a form that is too long, or does not declare its length.

    Django would write files of any size to disk first, and takes a form of no length as empty.
    """

    def limited(request: HttpRequest) -> HttpResponse:
        length = request.headers.get("Content-Length", "")
        form = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        # The REST API has limits of its own, and its own way to say so.
        if request.path_info.startswith("/api/"):
            return rest(request)
        has_body = "Transfer-Encoding" in request.headers or request.META.get("CONTENT_TYPE")
        if request.method == "POST" and has_body and not length:
            return HttpResponse(_("A form needs a Content-Length."), "text/plain", status=411)
        if length.isdecimal() and int(length) > form:
            largest = form + (MAX_FILE_BYTES if request.user.is_staff else 0)
            if int(length) > largest:
                return render(request, "413.html", {"largest": largest}, status=413)
        return rest(request)

    return limited
