"""The least that Django can do for a load: no middleware, one query, and the stored text."""

import environ
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.urls import path


def load(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor:
        cursor.execute("SELECT metadata FROM public.floor WHERE id = %s", [1])
        return HttpResponse(cursor.fetchone()[0], "application/json")


urlpatterns = [path("load", load)]

settings.configure(
    ROOT_URLCONF=__name__,
    DATABASES={"default": environ.Env().db("CARBON_DATABASE_URL") | {"CONN_MAX_AGE": None}},
)
application = get_wsgi_application()
