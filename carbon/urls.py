from django.urls import include, path, re_path
from django.views.i18n import set_language

from carbon import health, metrics
from governance.admin import errors, sign_on
from governance.api import problems

handler500 = errors.server_error

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("metrics", metrics.metrics),
    path("language/", set_language, name="set-language"),
    path("api/v1/", include("governance.api.urls")),
    re_path("^api/", problems.no_route),
    path("oidc/start", sign_on.start, name="sign-on"),
    path("oidc/callback", sign_on.finish, name="signed-on"),
    path("", include("governance.admin.urls")),
]
